{ A message, a vector type and a reduction in device memory, from Pascal.
  ranks: 2
  memory: device }
program pascal;
{$mode objfpc}{$rangechecks on}

uses math, mpi;

const
  Count = 5000;
  NonBlocking = 1;

function cuInit(flags: longword): longint; cdecl; external 'cuda';
function cuCtxCreate_v2(out context: pointer; flags: longword; device: longint): longint; cdecl; external 'cuda';
function cuStreamCreate(out stream: pointer; flags: longword): longint; cdecl; external 'cuda';
function cuStreamSynchronize(stream: pointer): longint; cdecl; external 'cuda';
function cuMemAlloc_v2(out address: pointer; bytes: SizeUInt): longint; cdecl; external 'cuda';
function cuMemcpyAsync(target, source: pointer; bytes: SizeUInt; stream: pointer): longint; cdecl; external 'cuda';

var
  host: array[0..Count - 1] of longint;
  context, stream, sent, received: pointer;
  evens: MPI_Datatype;
  rank, other, i: longint;

procedure Check(condition: boolean; what: string);
begin
  if not condition then
  begin
    writeln(stderr, 'wrong: ', what);
    halt(1);
  end;
end;

procedure Transfer(target, source: pointer);
begin
  Check((cuMemcpyAsync(target, source, SizeOf(host), stream) = 0) and (cuStreamSynchronize(stream) = 0), 'copy');
end;

begin
  { Pascal traps floating-point exceptions, which a driver written in C does not expect. }
  SetExceptionMask([Low(TFPUException)..High(TFPUException)]);
  MPI_Init(nil, nil);
  MPI_Comm_rank(MPI_COMM_WORLD, rank);
  other := 1 - rank;
  Check((cuInit(0) = 0) and (cuCtxCreate_v2(context, 0, 0) = 0), 'context');
  Check(cuStreamCreate(stream, NonBlocking) = 0, 'stream');
  Check((cuMemAlloc_v2(sent, SizeOf(host)) = 0) and (cuMemAlloc_v2(received, SizeOf(host)) = 0), 'allocation');
  for i := 0 to Count - 1 do host[i] := 10 * i + rank;
  Transfer(sent, @host);

  MPI_Allreduce(sent, received, Count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  MPI_Type_vector(Count div 2, 1, 2, MPI_INT, evens);
  MPI_Type_commit(evens);
  MPI_Sendrecv(sent, Count div 2, MPI_INT, other, 0, received, 1, evens, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  Transfer(@host, received);
  for i := 0 to Count - 1 do
    if Odd(i) then
      Check(host[i] = 20 * i + 1, 'reduction')
    else
      Check(host[i] = 5 * i + other, 'message');
  MPI_Finalize;
end.
