// The CPU as a device. Work is done by the time that `launch` returns, so queues hold nothing.
#include <sys/mman.h>

#include <charconv>
#include <chrono>
#include <cstdlib>
#include <cstring>

#include "backends/cpu/discover.hpp"
#include "backends/cpu/kernel.hpp"
#include "backends/cpu/kernels/collective.hpp"
#include "backends/cpu/kernels/decoding.hpp"
#include "backends/cpu/kernels/windows.hpp"
#include "backends/cpu/program.hpp"
#include "base/check.hpp"
#include "base/environment.hpp"
#include "ir/second_product.hpp"

namespace tenslet::cpu {
namespace {

constexpr std::int64_t huge_page_bytes = std::int64_t{2} << 20;
constexpr int max_threads = 1024;

std::byte* pointer(runtime::Address address) {
  return reinterpret_cast<std::byte*>(address.allocation + address.offset);
}

/// A launch with its addresses resolved.
class BoundLaunch {
 public:
  explicit BoundLaunch(const runtime::Launch& launch)
      : kernel_(static_cast<const Kernel*>(launch.kernel)),
        operands_(launch.operands.size()),
        scalars_(launch.scalars),
        workspace_(pointer(launch.workspace)) {
    std::ranges::transform(launch.operands, operands_.begin(), pointer);
  }

  void run() const { kernel_->run({operands_, scalars_, workspace_}); }

 private:
  const Kernel* kernel_;
  std::vector<std::byte*> operands_;
  std::vector<Word> scalars_;
  std::byte* workspace_;
};

class Recording final : public runtime::Recording {
 public:
  explicit Recording(std::span<const runtime::Launch> launches)
      : launches_(launches.begin(), launches.end()) {}

  void rebind(std::size_t position, const runtime::Launch& launch) override {
    launches_[position] = BoundLaunch(launch);
  }

  void replay(runtime::Queue&) override {
    for (const BoundLaunch& launch : launches_) launch.run();
  }

 private:
  std::vector<BoundLaunch> launches_;
};

struct Marker final : runtime::Marker {
  std::chrono::steady_clock::time_point time;
};

class Backend final : public runtime::Backend {
 public:
  Backend(runtime::Host host, const Routines& simd, int threads)
      : host_(std::move(host)), pool_(threads), machine_{host_, simd, pool_} {}

  DeviceInfo describe() const override {
    return {.name = host_.name,
            .architecture = machine_.simd.name,
            .memory_bytes = host_.memory_bytes,
            .cache_bytes = host_.last_cache_bytes,
            .compute_units = pool_.size()};
  }

  std::uintptr_t allocate(std::int64_t bytes) override {
    const bool huge = bytes >= huge_page_bytes;
    void* memory = nullptr;
    // The system may promise more than it has, and then kill the process for touching it.
    require<OutOfMemoryError>(
        bytes <= host_.memory_bytes &&
            posix_memalign(&memory, huge ? huge_page_bytes : runtime::block_alignment, bytes) == 0,
        "cpu: cannot allocate {} bytes, on a machine with {} in all", bytes, host_.memory_bytes);
#ifdef MADV_HUGEPAGE
    if (huge) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
    return reinterpret_cast<std::uintptr_t>(memory);
  }

  void release(std::uintptr_t allocation) noexcept override {
    std::free(reinterpret_cast<void*>(allocation));
  }

  void upload(runtime::Queue&, runtime::Address to, std::span<const std::byte> bytes) override {
    copy(bytes.data(), std::ssize(bytes), pointer(to));
  }

  void download(runtime::Queue&, runtime::Address from, std::span<std::byte> bytes) override {
    copy(pointer(from), std::ssize(bytes), bytes.data());
  }

  bool supports(const ir::Problem& problem) const override {
    if (ir::is_optional(problem.primitive) || ir::has_second_product(problem)) return false;
    if (std::holds_alternative<ir::Reduce>(problem.primitive) && problem.outputs.size() > 1) {
      return false;
    }
    const ir::Expr* expr = ir::expression_of(problem.primitive);
    return expr == nullptr || Program::fits(*expr);
  }

  bool runs_for_each() const override { return true; }

  std::shared_ptr<const runtime::Kernel> prepare(const ir::Problem& problem) override {
    return std::visit(
        [&](const auto& primitive) -> std::shared_ptr<const runtime::Kernel> {
          if constexpr (requires { make_kernel(machine_, primitive, problem); }) {
            return make_kernel(machine_, primitive, problem);
          }
          fail<UnsupportedError>("no kernel of this back end runs this operation");
        },
        problem.primitive);
  }

  void launch(runtime::Queue&, const runtime::Launch& launch) override {
    BoundLaunch(launch).run();
  }

  std::unique_ptr<runtime::Recording> record(std::span<const runtime::Launch> launches) override {
    return std::make_unique<Recording>(launches);
  }

  std::unique_ptr<runtime::Queue> make_queue() override {
    return std::make_unique<runtime::Queue>();
  }

  /// An index out of range has been thrown already, by the launch that met it.
  void synchronize(runtime::Queue&) override {}

  std::unique_ptr<runtime::Marker> mark(runtime::Queue&, bool timed) override {
    auto marker = std::make_unique<Marker>();
    if (timed) marker->time = std::chrono::steady_clock::now();
    return marker;
  }

  void wait(runtime::Queue&, const runtime::Marker&) override {}

  bool reached(const runtime::Marker&) override { return true; }

  double seconds_between(const runtime::Marker& start, const runtime::Marker& end) override {
    const auto span = static_cast<const Marker&>(end).time - static_cast<const Marker&>(start).time;
    return std::chrono::duration<double>(span).count();
  }

 private:
  void copy(const std::byte* from, std::int64_t bytes, std::byte* to) {
    if (bytes == 0) return;
    pool_.split(bytes, huge_page_bytes, [&](std::int64_t begin, std::int64_t end, int) {
      std::memcpy(to + begin, from + begin, end - begin);
    });
  }

  runtime::Host host_;
  Pool pool_;
  Machine machine_;
};

int chosen_threads(const runtime::Host& host) {
  const std::string text = variable("TENSLET_THREADS");
  if (text.empty()) return host.threads;
  int threads = 0;
  const char* end = text.data() + text.size();
  const bool is_number = std::from_chars(text.data(), end, threads).ptr == end;
  require(is_number && threads >= 1 && threads <= max_threads,
          "TENSLET_THREADS: expected a number from 1 to {}, but got \"{}\"", max_threads, text);
  return threads;
}

const Routines& chosen_routines() {
  const std::string name = variable("TENSLET_SIMD");
  const std::vector<const Routines*> usable = usable_routines();
  if (name == "baseline") return *usable.back();
  std::string names;
  for (const Routines* routines : usable) {
    if (name.empty() || name == routines->name) return *routines;
    names += fmt::format("{}, ", routines->name);
  }
  fail("TENSLET_SIMD: expected {}or baseline on this processor, but got \"{}\"", names, name);
}

}  // namespace

runtime::Discovery discover() {
  const runtime::Host host = runtime::inspect_host();
  runtime::Discovery discovery;
  discovery.backends.push_back(
      std::make_unique<Backend>(host, chosen_routines(), chosen_threads(host)));
  return discovery;
}

std::unique_ptr<runtime::Backend> make_backend(const Routines& simd, int threads) {
  return std::make_unique<Backend>(runtime::inspect_host(), simd, threads);
}

}  // namespace tenslet::cpu
