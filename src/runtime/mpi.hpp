// The part of Open MPI's binary interface that Tenslet calls, so that building needs no MPI. A
// handle there is a pointer, and a predefined one is the address of a symbol.
#pragma once

#include "runtime/library.hpp"

namespace tenslet::runtime {

struct MpiLibrary {
  using Handle = void*;

  /// That of Open MPI 3.0 and later.
  static constexpr const char* name = "libmpi.so.40";
  static constexpr int thread_serialized = 2;
  static constexpr int shared_memory = 0;
  static constexpr int max_error_length = 256;

  Library library;

  const void* in_place = reinterpret_cast<const void*>(1);
  Handle world = library.symbol("ompi_mpi_comm_world");
  Handle no_info = library.symbol("ompi_mpi_info_null");
  Handle errors_return = library.symbol("ompi_mpi_errors_return");
  Handle sum = library.symbol("ompi_mpi_op_sum");
  Handle float32 = library.symbol("ompi_mpi_float");
  Handle uint8 = library.symbol("ompi_mpi_uint8_t");
  Handle uint16 = library.symbol("ompi_mpi_uint16_t");
  Handle uint32 = library.symbol("ompi_mpi_uint32_t");
  Handle uint64 = library.symbol("ompi_mpi_uint64_t");

  int (*initialized)(int*) = library.symbol("MPI_Initialized");
  int (*finalized)(int*) = library.symbol("MPI_Finalized");
  int (*init)(int*, char***, int, int*) = library.symbol("MPI_Init_thread");
  int (*finalize)() = library.symbol("MPI_Finalize");
  int (*error_string)(int, char*, int*) = library.symbol("MPI_Error_string");

  int (*duplicate)(Handle, Handle*) = library.symbol("MPI_Comm_dup");
  int (*split_type)(Handle, int, int, Handle, Handle*) = library.symbol("MPI_Comm_split_type");
  int (*set_error_handler)(Handle, Handle) = library.symbol("MPI_Comm_set_errhandler");
  int (*rank)(Handle, int*) = library.symbol("MPI_Comm_rank");
  int (*size)(Handle, int*) = library.symbol("MPI_Comm_size");

  // These start a collective, and give a request.
  using Reduce = int(const void*, void*, int, Handle, Handle, Handle, Handle*);
  using Gather = int(const void*, int, Handle, void*, int, Handle, Handle, Handle*);
  Reduce* all_reduce = library.symbol("MPI_Iallreduce");
  Reduce* reduce_scatter = library.symbol("MPI_Ireduce_scatter_block");
  Gather* all_gather = library.symbol("MPI_Iallgather");
  int (*broadcast)(void*, int, Handle, int, Handle, Handle*) = library.symbol("MPI_Ibcast");
  int (*test)(Handle*, int*, void*) = library.symbol("MPI_Test");
};

}  // namespace tenslet::runtime
