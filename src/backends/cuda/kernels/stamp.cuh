// One thread, which writes down the time at which the kernel before it ended.
#pragma once

#include "common.cuh"

namespace tenslet {

struct Stamp {
  struct Parameters {
    unsigned long long* nanoseconds;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    // The next kernel starts as early as it would have without this one between them.
    launch_dependents();
    grid_dependency_wait();
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)::"memory");
    *parameters.nanoseconds = now;
  }
};

}  // namespace tenslet
