// The tenslet command, started as a shell would start it.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "io/scratch.hpp"

namespace tenslet::testing {

using Strings = std::vector<std::string>;

struct Outcome {
  /// -1 if a signal ended it.
  int code;
  std::string out;
  std::string err;
  /// The most memory that it had resident, or that this process had when it started it.
  std::int64_t peak_bytes = 0;
};

class Process {
 public:
  /// Its standard streams are files in `work`. It sees `variables`, and none of the hub's others.
  Process(const Scratch& work, Strings arguments, const std::string& input = "",
          Strings variables = {});

  void send(int signal) const;
  Outcome finish() const;

 private:
  fs::path out_;
  fs::path err_;
  pid_t id_ = 0;
};

}  // namespace tenslet::testing
