#pragma once

#include <string>

namespace fake_cuda {

/// What a cubin says of the one kernel in it.
struct Cubin {
  std::string name;
  int architecture = 0;
  int registers = 0;
  int stack_bytes = 0;
  int max_threads = 1024;
  int cluster = 1;
  int static_shared_bytes = 0;
  int parameter_bytes = 0;
  /// Whether the code holds a griddepcontrol.wait.
  bool awaits_predecessor = false;
};

Cubin read_cubin(const void* image);

}  // namespace fake_cuda
