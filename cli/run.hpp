#pragma once

#include "command.hpp"

namespace tenslet::cli {

/// Only in a build with the ONNX library.
Command run_command();

}  // namespace tenslet::cli
