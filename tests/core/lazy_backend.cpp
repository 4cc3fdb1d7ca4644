#include "core/lazy_backend.hpp"

#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include <tenslet/error.hpp>

#include "runtime/context.hpp"

namespace tenslet::testing {
namespace {

using namespace runtime;

struct TaskList {
  std::vector<std::function<void()>> tasks;
  std::size_t done = 0;

  void run_until(std::size_t count) {
    while (done < count) std::exchange(tasks[done++], nullptr)();
  }
};

struct LazyQueue : Queue {
  std::shared_ptr<TaskList> list = std::make_shared<TaskList>();
};

struct LazyMarker : Marker {
  std::shared_ptr<TaskList> list;
  std::size_t count = 0;
};

struct LazyKernel : Kernel {
  std::shared_ptr<const Kernel> inner;
};

class LazyRecording : public Recording {
 public:
  LazyRecording(Backend& backend, LazyDevice& log, std::span<const Launch> launches)
      : backend_(backend), log_(log), launches_(launches.begin(), launches.end()) {}

  void rebind(std::size_t position, const Launch& launch) override {
    ++log_.rebinds;
    launches_.at(position) = launch;
  }

  void replay(Queue& queue) override {
    for (const Launch& launch : launches_) backend_.launch(queue, launch);
  }

 private:
  Backend& backend_;
  LazyDevice& log_;
  std::vector<Launch> launches_;
};

class LazyBackend : public Backend {
 public:
  LazyDevice log;

  DeviceInfo describe() const override { return {.name = "lazy", .memory_bytes = log.capacity}; }
  std::int64_t row_alignment() const override { return 16; }

  std::uintptr_t allocate(std::int64_t bytes) override {
    const std::lock_guard lock(mutex_);
    if (bytes > log.capacity - log.allocated_bytes) throw OutOfMemoryError("lazy: full");
    const std::uintptr_t allocation = cpu_.allocate(bytes);
    sizes_[allocation] = bytes;
    log.allocated_bytes += bytes;
    ++log.allocations;
    return allocation;
  }

  void release(std::uintptr_t allocation) noexcept override {
    const std::lock_guard lock(mutex_);
    for (const auto& list : lists_) list->run_until(list->tasks.size());
    log.allocated_bytes -= sizes_.extract(allocation).mapped();
    cpu_.release(allocation);
  }

  void upload(Queue& queue, Address to, std::span<const std::byte> bytes) override {
    enqueue(queue, [this, to, copy = std::vector(bytes.begin(), bytes.end())] {
      cpu_.upload(*cpu_queue_, to, copy);
    });
  }

  void download(Queue& queue, Address from, std::span<std::byte> bytes) override {
    enqueue(queue, [this, from, bytes] { cpu_.download(*cpu_queue_, from, bytes); });
    synchronize(queue);
  }

  bool supports(const ir::Problem& problem) const override {
    return cpu_.supports(problem) && log.supports(problem);
  }

  std::shared_ptr<const Kernel> prepare(const ir::Problem& problem) override {
    log.on_prepare(problem);
    ++log.prepares;
    auto kernel = std::make_shared<LazyKernel>();
    kernel->inner = cpu_.prepare(problem);
    kernel->name = "lazy_" + kernel->inner->name;
    kernel->workspace_bytes = std::max(kernel->inner->workspace_bytes, log.workspace_bytes);
    count_compile();
    return kernel;
  }

  void launch(Queue& queue, const Launch& launch) override {
    const auto& kernel = static_cast<const LazyKernel&>(*launch.kernel);
    const auto scratch = static_cast<std::size_t>(kernel.workspace_bytes);
    enqueue(queue, [this, call = launch, inner = kernel.inner, scratch]() mutable {
      if (scratch > 0) cpu_.upload(*cpu_queue_, call.workspace, std::vector(scratch, ~std::byte{}));
      call.kernel = inner.get();
      cpu_.launch(*cpu_queue_, call);
    });
  }

  std::unique_ptr<Recording> record(std::span<const Launch> launches) override {
    ++log.recordings;
    return std::make_unique<LazyRecording>(*this, log, launches);
  }

  std::unique_ptr<Queue> make_queue() override {
    const std::lock_guard lock(mutex_);
    auto queue = std::make_unique<LazyQueue>();
    lists_.push_back(queue->list);
    return queue;
  }

  void synchronize(Queue& queue) override {
    const std::lock_guard lock(mutex_);
    list_of(queue)->run_until(list_of(queue)->tasks.size());
    cpu_.synchronize(*cpu_queue_);
  }

  std::unique_ptr<Marker> mark(Queue& queue, bool /*timed*/) override {
    const std::lock_guard lock(mutex_);
    ++log.markers;
    auto marker = std::make_unique<LazyMarker>();
    marker->list = list_of(queue);
    marker->count = marker->list->tasks.size();
    return marker;
  }

  void wait(Queue& queue, const Marker& marker) override {
    ++log.waits;
    const auto& point = static_cast<const LazyMarker&>(marker);
    enqueue(queue, [list = point.list, count = point.count] { list->run_until(count); });
  }

  bool reached(const Marker& marker) override {
    const std::lock_guard lock(mutex_);
    const auto& point = static_cast<const LazyMarker&>(marker);
    if (log.progresses) point.list->run_until(point.count);
    return point.list->done >= point.count;
  }

  double seconds_between(const Marker& /*start*/, const Marker& /*end*/) override { return 0; }

 private:
  static const std::shared_ptr<TaskList>& list_of(Queue& queue) {
    return static_cast<LazyQueue&>(queue).list;
  }

  void enqueue(Queue& queue, std::function<void()> task) {
    const std::lock_guard lock(mutex_);
    list_of(queue)->tasks.push_back(std::move(task));
  }

  Backend& cpu_ = Context::of("cpu").backend();
  std::unique_ptr<Queue> cpu_queue_ = cpu_.make_queue();
  std::mutex mutex_;
  std::map<std::uintptr_t, std::int64_t> sizes_;
  std::vector<std::shared_ptr<TaskList>> lists_;
};

}  // namespace

LazyDevice& LazyDevice::make() {
  auto backend = std::make_unique<LazyBackend>();
  LazyDevice& log = backend->log;
  log.device = Context::attach(DeviceKind::cpu, std::move(backend));
  return log;
}

}  // namespace tenslet::testing
