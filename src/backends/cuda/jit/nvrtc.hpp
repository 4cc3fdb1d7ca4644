// NVIDIA's run-time compiler, as a table of the functions that Tenslet calls.
#pragma once

#include <nvrtc.h>

#include <span>
#include <string>
#include <vector>

#include "backends/cuda/jit/headers.hpp"
#include "runtime/library.hpp"

namespace tenslet::cuda {

using runtime::Library;

struct Compilation {
  std::string cubin;
  /// Warnings, and the assembler's report of registers and spills.
  std::string log;
};

/// Any number of threads may compile at once.
class Nvrtc {
 public:
  /// Loads the first of `places` that compiles for the architecture (90 for sm_90), into code that
  /// a driver of that CUDA version can load. Throws DeviceError, saying what was wrong with each.
  static Nvrtc find(std::span<const std::string> places, int driver_version, int architecture);

  /// As CUDA counts: 12030 for 12.3.
  int version() const { return version_; }
  /// Tells one release from another, even where only the patch level differs.
  std::string identity() const;

  /// Throws DeviceError, with the log, if the source does not compile.
  Compilation compile(const std::string& name, const std::string& source,
                      std::span<const Header> headers, std::span<const std::string> options) const;

 private:
  explicit Nvrtc(const Library& library);
  void require_fit(int driver_version, int architecture) const;
  void load_builtins() const;
  void check(nvrtcResult result) const;

  Library library_;
  int version_ = 0;
  decltype(&nvrtcGetErrorString) explain_;
  decltype(&nvrtcCreateProgram) create_program_;
  decltype(&nvrtcDestroyProgram) destroy_program_;
  decltype(&nvrtcCompileProgram) compile_program_;
  decltype(&nvrtcGetProgramLogSize) get_log_size_;
  decltype(&nvrtcGetProgramLog) get_log_;
  decltype(&nvrtcGetCUBINSize) get_cubin_size_;
  decltype(&nvrtcGetCUBIN) get_cubin_;
};

}  // namespace tenslet::cuda
