// From a kernel's source to its machine code, by way of the disk cache. It needs no driver.
#pragma once

#include <string>
#include <vector>

#include "backends/cuda/configuration.hpp"
#include "backends/cuda/jit/disk_cache.hpp"
#include "backends/cuda/jit/nvrtc.hpp"

namespace tenslet::cuda {

/// "sm_80", or "sm_90a" for Hopper, whose wgmma is outside the portable instruction set.
std::string architecture_name(int architecture);

struct Binary {
  std::string cubin;
  /// Whether it came from the disk cache, and so has no log.
  bool cached = false;
  std::string log;
};

/// Any number of threads may build at once.
class Compiler {
 public:
  Compiler(const Nvrtc& nvrtc, int architecture, const Configuration& configuration,
           std::span<const Header> headers = embedded_headers());

  /// Throws DeviceError if the source does not compile, and FileError if a dump cannot be written.
  Binary build(const std::string& name, const std::string& source) const;

 private:
  std::string key_of(const std::string& source, std::span<const Header> included) const;
  void dump(const std::string& file_name, std::string_view bytes) const;

  Nvrtc nvrtc_;
  std::string identity_;
  std::vector<std::string> options_;
  std::span<const Header> headers_;
  DiskCache cache_;
  std::string dump_folder_;
};

}  // namespace tenslet::cuda
