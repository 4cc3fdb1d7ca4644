// Holds a device to what the reference makes of a program.
#pragma once

#include <string>

#include "programs/program.hpp"

namespace tenslet::programs {

/// Runs a program on the default device: eagerly, compiled, replayed on other values at other
/// addresses, and replayed on the first values for the same bits. Returns the first thing that was
/// wrong and the program's text, or nothing.
std::string check(const Program& program);

/// A program's results and gradients, unchecked.
Tensors run_eagerly(const Program& program);

}  // namespace tenslet::programs
