{ Integrates 4 / (1 + x^2) from 0 to 1, each rank taking its share of the strips.

      mpifpc pi.pas && mpiexec -n 4 ./pi }
program integrate;

uses mpi;

const
  Strips = 1000000;

var
  rank, size, i: longint;
  share, total: double;

begin
  MPI_Init(nil, nil);
  MPI_Comm_rank(MPI_COMM_WORLD, rank);
  MPI_Comm_size(MPI_COMM_WORLD, size);
  share := 0;
  i := rank;
  while i < Strips do
  begin
    share := share + 4 / (1 + sqr((2 * i + 1) / (2 * Strips))) / Strips;
    i := i + size;
  end;
  MPI_Reduce(@share, @total, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
  if rank = 0 then
    writeln('pi is about ', total:0:10);
  MPI_Finalize;
end.
