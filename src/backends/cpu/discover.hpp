#pragma once

#include <memory>

#include "runtime/backend.hpp"

namespace tenslet::cpu {

struct Routines;

/// The one CPU device. TENSLET_THREADS sets its number of threads, and TENSLET_SIMD names an
/// instruction set, or "baseline", to use in place of the best. Throws ArgumentError if either is
/// wrong.
runtime::Discovery discover();

std::unique_ptr<runtime::Backend> make_backend(const Routines& simd, int threads);

}  // namespace tenslet::cpu
