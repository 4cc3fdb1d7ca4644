// Exit, fork, and processes side by side.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "embedding/child.hpp"
#include "embedding/trainer.hpp"
#include "io/scratch.hpp"
#include "ops/support.hpp"

namespace tenslet::testing {
namespace {

TEST_ON_EACH_DEVICE(Process);

/// Queues work on the current stream, and does not wait.
Tensor queue_work(std::int64_t size) {
  Tensor x = randn({size, size});
  for (int round = 0; round < 8; ++round) x = matmul(x, x);
  return x;
}

std::int64_t heavy_size() {
  const bool is_gpu =
      default_device().kind() != DeviceKind::cpu && !describe(default_device()).is_software;
  return is_gpu ? 4096 : 32;
}

/// Made before `main`, and so destroyed after all that the library and the drivers make.
struct Statics {
  ~Statics() {
    try {
      if (result.defined()) std::printf("%g\n", result.item());
    } catch (const DeviceError&) {
      std::puts("shut down");
    }
  }

  Tensor work;
  Tensor result;
  std::optional<Stream> stream;
  std::function<Tensor(const Tensor&)> compiled;
} statics;

const Role leave_statics("leave_statics", [](const Strings& arguments) {
  set_default_device(arguments[0]);
  const StreamScope scope(statics.stream.emplace());
  statics.compiled = compile([](const Tensor& x) { return x + 1; });
  statics.work = queue_work(heavy_size());
  statics.result = tensor<float>({3});
  statics.compiled(statics.result);
});

TEST_P(Process, ExitsWithWorkInFlightAndStaticTensors) {
  const std::string printed = Child(leave_statics, {GetParam()}).finish();
  // A GPU's driver may have gone before the program's static objects do.
  const bool is_gpu = default_device().kind() != DeviceKind::cpu;
  EXPECT_TRUE(printed == "3\n" || (is_gpu && printed == "shut down\n")) << printed;
}

/// One thread sleeps with work on its stream, one launches, and one compiles.
const Role leave_threads("leave_threads", [](const Strings& arguments) {
  set_default_device(arguments[0]);
  static std::atomic<int> started = 0;
  const auto detach = [](void (*round)(int)) {
    std::thread([round] {
      const StreamScope scope{Stream()};
      round(0);
      ++started;
      for (int number = 1;; ++number) round(number);
    }).detach();
  };
  detach([](int number) {
    if (number > 0) ::pause();
    queue_work(heavy_size());
  });
  detach([](int) { sum(queue_work(32)).item(); });
  detach([](int number) {
    const auto chain = [&](Tensor x) {
      for (int link = 0; link <= number % 32; ++link) x = tanh(x);
      return x;
    };
    compile(chain)(empty({8})).to_vector<float>();
  });
  while (started < 3) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  std::this_thread::sleep_for(std::chrono::milliseconds(std::stoi(arguments[1])));
});

/// A thread asks for a new kernel only once the driver has shut down. It is held, not thrown at.
const Role compile_late("compile_late", [](const Strings& arguments) {
  static std::atomic<int> stage = 0;
  // Registered before the driver is loaded, so it runs after that has gone.
  std::atexit([] {
    stage = 2;
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
  });
  set_default_device(arguments[0]);
  std::thread([] {
    const Tensor x = ones({8});
    // The sum's memory is then cached, so the next operation needs the driver only to compile.
    (x + x).to_vector<float>();
    stage = 1;
    while (stage < 2) std::this_thread::yield();
    tanh(x);
    ::pause();
  }).detach();
  while (stage < 1) std::this_thread::yield();
});

TEST_P(Process, ExitsWhileAThreadAsksForAKernel) {
  EXPECT_EQ(Child(compile_late, {GetParam()}).finish(), "");
}

TEST_P(Process, ExitsWhileDetachedThreadsWork) {
  const Scratch cache;
  for (int round = 0; round < (is_thorough() ? 20 : 1); ++round) {
    Child child(leave_threads, {GetParam(), std::to_string(3 + 7 * round)},
                {"TENSLET_CACHE_DIR=" + (cache / std::to_string(round)).string()});
    EXPECT_EQ(child.finish(), "");
  }
}

/// Prints a result, and then how many kernels it had to compile.
const Role compute("compute", [](const Strings& arguments) {
  set_default_device(arguments[0]);
  const Tensor x = tensor<float>({1, 2, 3, 4});
  std::printf("%g\n", compile([](const Tensor& y) { return sum(y * y); })(x + 1).item());
  std::printf("%d\n", static_cast<int>(stats().compiles));
});

TEST_P(Process, TwoShareAColdKernelCache) {
  const Scratch cache;
  const Strings variables{"TENSLET_CACHE_DIR=" + cache.path().string()};
  const auto compiles_of = [](Child& child) {
    const std::string result = child.read_line();
    EXPECT_TRUE(!has_values() || result == "54\n") << result;
    const int compiles = std::atoi(child.read_line().c_str());
    EXPECT_EQ(child.finish(), "");
    return compiles;
  };
  Child first(compute, {GetParam()}, variables);
  Child second(compute, {GetParam()}, variables);
  const int cold_compiles = compiles_of(first) + compiles_of(second);
  // The other back ends keep nothing on disk.
  if (default_device().kind() != DeviceKind::cuda) return;
  EXPECT_GT(cold_compiles, 0);
  Child third(compute, {GetParam()}, variables);
  EXPECT_EQ(compiles_of(third), 0);
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(cache.path())) {
    EXPECT_NE(entry.path().extension(), ".draft");
  }
}

const Role fork_and_compute("fork_and_compute", [](const Strings& arguments) {
  set_default_device(arguments[0]);
  const auto report = [](const char* who) {
    try {
      std::printf("%s %g\n", who, sum(ones({1 << 20})).item());
    } catch (const DeviceError&) {
      std::printf("%s refused\n", who);
    }
    std::fflush(stdout);
  };
  report("parent");
  if (::fork() == 0) {
    report("child");
    ::_exit(0);
  }
  int status = -1;
  ::wait(&status);
  report(status == 0 ? "parent" : "bereaved");
});

TEST_P(Process, AForkedChildKeepsTheCpuAndIsRefusedAGpu) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "ThreadSanitizer cannot start threads after such a fork";
#endif
  if (!has_values()) GTEST_SKIP() << "the result tells who computed";
  const std::string parent = "parent 1.04858e+06\n";
  const bool is_cpu = default_device().kind() == DeviceKind::cpu;
  // LeakSanitizer would look for the threads that the fork left behind.
  EXPECT_EQ(Child(fork_and_compute, {GetParam()}, {"LSAN_OPTIONS=detect_leaks=0"}).finish(),
            parent + (is_cpu ? "child 1.04858e+06\n" : "child refused\n") + parent);
}

}  // namespace
}  // namespace tenslet::testing
