{ Point-to-point, collectives, vector types, packing and a user operation, from Pascal.
  ranks: 2 3 }
program pascal;
{$mode objfpc}{$rangechecks on}

uses mpi;

var
  rank, size, next, previous: longint;

procedure Check(condition: boolean; what: string);
begin
  if not condition then
  begin
    writeln(stderr, 'wrong: ', what);
    halt(1);
  end;
end;

procedure PointToPoint;
var
  x, count: longint;
  got: array[0..1] of longint;
  status: MPI_Status;
  requests: array[0..1] of MPI_Request;
  statuses: array of MPI_Status;
begin
  MPI_Isend(@rank, 1, MPI_INT, next, 4, MPI_COMM_WORLD, requests[0]);
  MPI_Recv(@x, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, status);
  MPI_Wait(requests[0], MPI_STATUS_IGNORE);
  MPI_Get_count(status, MPI_INT, count);
  Check((x = previous) and (status.MPI_SOURCE = previous) and (status.MPI_TAG = 4) and (count = 1), 'status');

  statuses := nil;
  SetLength(statuses, 2);
  MPI_Irecv(@got[0], 1, MPI_INT, previous, 5, MPI_COMM_WORLD, requests[0]);
  MPI_Irecv(@got[1], 1, MPI_INT, previous, 6, MPI_COMM_WORLD, requests[1]);
  MPI_Send(@size, 1, MPI_INT, next, 6, MPI_COMM_WORLD);
  MPI_Send(@rank, 1, MPI_INT, next, 5, MPI_COMM_WORLD);
  MPI_Waitall(2, requests, statuses);
  Check((got[0] = previous) and (got[1] = size) and (statuses[1].MPI_TAG = 6), 'arrays');
  Check(MPI_Waitall(2, @requests[0], MPI_STATUSES_IGNORE) = MPI_SUCCESS, 'pointers');
  Check((MPI_Waitall(2, requests, MPI_STATUSES_IGNORE) = MPI_SUCCESS) and (requests[1] = MPI_REQUEST_NULL), 'null');
end;

procedure AppendDigits(invec, inoutvec: pointer; var len: longint; var datatype: MPI_Datatype); cdecl;
var
  i, shift: longint;
begin
  Check(datatype = MPI_INT, 'the datatype of an operation');
  for i := 0 to len - 1 do
  begin
    shift := 10;
    while shift <= Plongint(inoutvec)[i] do shift := shift * 10;
    Plongint(inoutvec)[i] += Plongint(invec)[i] * shift;
  end;
end;

procedure Collectives;
const
  Digits: array[2..3] of longint = (12, 123);
var
  x: longint;
  all: array[0..2] of longint;
  op: MPI_Op;
begin
  MPI_Allgatherv(@rank, 1, MPI_INT, @all, [1, 1, 1], [size - 1, size - 2, 0], MPI_INT, MPI_COMM_WORLD);
  Check((all[0] = size - 1) and (all[size - 1] = 0), 'gather');
  x := rank + 1;
  MPI_Op_create(@AppendDigits, 0, op);
  MPI_Allreduce(MPI_IN_PLACE, @x, 1, MPI_INT, op, MPI_COMM_WORLD);
  MPI_Op_free(op);
  Check((x = Digits[size]) and (op = MPI_OP_NULL), 'user operation');
end;

procedure Datatypes;
var
  matrix: array[0..2, 0..2] of double;
  column: array[0..2] of double;
  bytes: array[0..99] of byte;
  vector: MPI_Datatype;
  lb, extent: MPI_Aint;
  i, position, used: longint;
begin
  for i := 0 to 8 do matrix[i div 3, i mod 3] := i + 10 * rank;
  MPI_Type_vector(3, 1, 3, MPI_DOUBLE, vector);
  MPI_Type_commit(vector);
  MPI_Type_get_extent(vector, lb, extent);
  used := 0;
  MPI_Pack(@matrix[0, 1], 1, vector, @bytes, SizeOf(bytes), used, MPI_COMM_WORLD);
  MPI_Bcast(@bytes, used, MPI_PACKED, 1, MPI_COMM_WORLD);
  position := 0;
  MPI_Unpack(@bytes, used, position, @column, 3, MPI_DOUBLE, MPI_COMM_WORLD);
  Check((extent = 56) and (position = used) and (column[0] = 11) and (column[2] = 17), 'column');
  MPI_Type_free(vector);
end;

var
  name: array[0..MPI_MAX_OBJECT_NAME - 1] of char;
  length: longint;
begin
  MPI_Init(nil, nil);
  MPI_Comm_rank(MPI_COMM_WORLD, rank);
  MPI_Comm_size(MPI_COMM_WORLD, size);
  next := (rank + 1) mod size;
  previous := (rank + size - 1) mod size;
  PointToPoint;
  Collectives;
  Datatypes;
  MPI_Comm_set_name(MPI_COMM_WORLD, 'everyone');
  MPI_Comm_get_name(MPI_COMM_WORLD, name, length);
  Check(string(PChar(name)) = 'everyone', 'name');
  MPI_Finalize;
end.
