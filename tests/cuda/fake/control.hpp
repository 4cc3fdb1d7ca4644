// A test double of the CUDA driver, built as libcuda.so.1 in a folder of its own. Any program runs
// against it with that folder in LD_LIBRARY_PATH, and TENSLET_FAKE_ARCH (75, 80, 90 or 120; 90 by
// default) choosing the card. It copies memory but runs no kernel, so it proves no value.
//
// It refuses what the real driver would, and also what would only go wrong later on a card: a
// copy or tensor map out of bounds, a pointer to freed memory, a leak. Each such violation is
// printed, and any that a test has not taken makes the program's exit status a failure.
//
// Queued work runs as late as it may: only when the host waits for it.
//
// This file is what a test that links the double can ask of it.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <string>
#include <vector>

namespace fake_cuda {

struct Setup {
  int driver_version = CUDA_VERSION;
  /// One to a card: 70, 75, 80, 90 or 120.
  std::vector<int> architectures{90};
  /// Of each card. Zero stands for what the real one has.
  std::int64_t memory_bytes = 0;
};

/// Starts again with other hardware. No context may be held.
void install(const Setup& setup);

/// Makes one call fail: the next but `skipped` of those whose symbol starts with `prefix`. Calls
/// that give something back are spared, since their failure leaves nothing to be done.
void fail_call(const std::string& prefix, CUresult result, int skipped = 0);
/// The same among all the calls but launches, which lose the device when they fail.
void fail_call_but_no_launch(CUresult result, int skipped);
/// Calls off that failure. Returns whether it was still to come.
bool cancel_failure();

/// Has the next kernel to run crash, which spoils its context for good.
void crash_next_kernel();
/// Has the next kernel that is given mapped host memory report an index out of range there.
void fault_next_gather(std::int64_t index, std::int64_t size);

/// Queues or captures another library's kernel, which touches those bytes.
CUresult launch_foreign(const char* name, CUdeviceptr address, std::size_t bytes, CUstream stream);

struct KernelRun {
  std::string name;
  /// The addresses among its parameters, in order. A tensor map gives its first and last bytes.
  std::vector<CUdeviceptr> pointers;
  /// Its parameters, as 32-bit words.
  std::vector<std::uint32_t> words;
  /// Whether it was allowed to start before its predecessor had finished. Of another library's
  /// kernel in a graph, whether later kernels were allowed to run beside it.
  bool overlaps = false;
  /// What each thread keeps on its stack: spilled registers, and arrays indexed at run time.
  int stack_bytes = 0;
};

struct Activity {
  /// Those that have run, rather than only been queued. None are kept where
  /// TENSLET_FAKE_FORGET is set, for a program that measures its own heap.
  std::vector<KernelRun> kernels;
  int uploads = 0;
  int downloads = 0;
  int graph_launches = 0;
  int patched_nodes = 0;
  int loaded_modules = 0;
  /// How often the host waited for a stream, an event or a context.
  int waits = 0;
};

/// What has happened since this was last asked.
Activity take_activity();
std::vector<std::string> take_violations();

struct Holdings {
  int contexts = 0;
  /// Allocations, streams, events, modules and graphs.
  int objects = 0;
  std::int64_t device_bytes = 0;
};

Holdings holdings();

}  // namespace fake_cuda
