#include "runtime/world.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <future>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "base/check.hpp"
#include "base/environment.hpp"
#include "base/shape.hpp"
#include "runtime/mpi.hpp"
#include "runtime/process.hpp"

namespace tenslet::runtime {
namespace {

using Clock = std::chrono::steady_clock;
using Kind = ir::Collective::Kind;

/// In the order of the enumeration.
constexpr std::array kind_names{"all_reduce", "reduce_scatter", "all_gather", "broadcast", "join"};

/// A rank that waits for a slower one spins for this long, and then sleeps between its polls.
constexpr std::chrono::microseconds spin_time{200};

constinit std::atomic<World*> joined = nullptr;

/// What the ranks' calls must agree on.
struct Signature {
  std::int64_t kind;
  std::int64_t root;
  std::int64_t dtype;
  std::int64_t count;

  friend bool operator==(const Signature&, const Signature&) = default;

  std::string describe() const {
    const bool has_root = static_cast<Kind>(kind) == Kind::broadcast;
    return fmt::format("{} of {} {}{}", kind_names.at(kind), count, static_cast<DType>(dtype),
                       has_root ? fmt::format(" from rank {}", root) : "");
  }
};

Library open_mpi() {
  std::string reason;
  if (const std::optional<Library> library = Library::open(MpiLibrary::name, reason)) {
    return *library;
  }
  fail<DeviceError>("init: {} processes were started, which needs Open MPI's library ({})",
                    World::launched_size(), reason);
}

std::string lateness_of(const char* what, Seconds timeout) {
  return fmt::format(
      "waited {} s for the other ranks in {}, so one of them has died or hangs. If it is only "
      "slow, raise TENSLET_DISTRIBUTED_TIMEOUT",
      timeout.count(), what);
}

}  // namespace

CollectiveCall::CollectiveCall(const ir::Collective& primitive, const ir::Operand& buffer)
    : collective(primitive), dtype(buffer.dtype), count(element_count(buffer.shape)) {
  if (primitive.kind == Kind::reduce_scatter || primitive.kind == Kind::all_gather) {
    count = buffer.shape[1];
  }
}

const char* CollectiveCall::name() const {
  return kind_names.at(static_cast<std::size_t>(collective.kind));
}

class World::Mpi {
 public:
  /// Waits for all the ranks, without a limit.
  void start() {
    int is_started = 0;
    check(library_.initialized(&is_started));
    // Where the program has started MPI itself, it also ends it.
    if (is_started == 0) {
      int provided = 0;
      check(library_.init(nullptr, nullptr, MpiLibrary::thread_serialized, &provided));
      ends_mpi_ = true;
    }
    check(library_.duplicate(library_.world, &ranks_));
    check(library_.set_error_handler(ranks_, library_.errors_return));
    check(library_.rank(ranks_, &rank));
    check(library_.size(ranks_, &size));
    MpiLibrary::Handle neighbours = nullptr;
    check(library_.split_type(ranks_, MpiLibrary::shared_memory, rank, library_.no_info,
                              &neighbours));
    check(library_.rank(neighbours, &local_rank));
    signatures_.resize(size);
  }

  /// Leaving waits for the others, so a rank that has failed does not.
  void leave(int status) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || !ends_mpi_ || status != 0 || !loss_.empty() || is_inherited()) return;
    int has_ended = 0;
    library_.finalized(&has_ended);
    if (has_ended == 0) library_.finalize();
  }

  void run(const World& world, const CollectiveCall& call, void* buffer) {
    require<DeviceError>(!is_inherited(), "{}: the child of a fork is not a rank", call.name());
    const std::lock_guard lock(mutex_);
    require<DeviceError>(loss_.empty(), "{}: the group is lost, since {}", call.name(), loss_);
    try {
      require_agreement(world, call);
      require<UnsupportedError>(std::in_range<int>(call.count),
                                "{}: on the CPU a rank gives fewer than 2^31 elements, not {}",
                                call.name(), call.count);
      // All the ranks are here by now, and data moves only while they poll.
      wait(world, call, begin(call, buffer), false);
    } catch (const DeviceError& error) {
      loss_ = error.what();
      throw;
    }
    if (call.collective.kind != Kind::reduce_scatter) return;
    // MPI leaves the sum in the first row.
    const std::size_t bytes = call.count * size_of(call.dtype);
    std::memmove(static_cast<std::byte*>(buffer) + rank * bytes, buffer, bytes);
  }

  int rank = 0;
  int size = 1;
  int local_rank = 0;

 private:
  bool is_inherited() const { return fork_depth_ != fork_depth(); }

  void check(int result) const {
    if (result == 0) return;
    std::array<char, MpiLibrary::max_error_length + 1> text{};
    int length = 0;
    library_.error_string(result, text.data(), &length);
    fail<DeviceError>("MPI failed on rank {}: {}", rank, text.data());
  }

  /// Integers wrap, so their sums need no sign.
  MpiLibrary::Handle type_of(DType dtype) const {
    if (dtype == float32) return library_.float32;
    const std::size_t bytes = size_of(dtype);
    if (bytes <= 2) return bytes == 1 ? library_.uint8 : library_.uint16;
    return bytes == 4 ? library_.uint32 : library_.uint64;
  }

  MpiLibrary::Handle begin(const CollectiveCall& call, void* buffer) const {
    const auto count = static_cast<int>(call.count);
    const MpiLibrary::Handle type = type_of(call.dtype);
    const Kind kind = call.collective.kind;
    MpiLibrary::Handle request = nullptr;
    if (kind == Kind::broadcast) {
      check(library_.broadcast(buffer, count, type, call.collective.root, ranks_, &request));
    } else if (kind == Kind::all_gather) {
      check(library_.all_gather(library_.in_place, 0, type, buffer, count, type, ranks_, &request));
    } else {
      const auto reduce = kind == Kind::all_reduce ? library_.all_reduce : library_.reduce_scatter;
      check(reduce(library_.in_place, buffer, count, type, library_.sum, ranks_, &request));
    }
    return request;
  }

  void wait(const World& world, const CollectiveCall& call, MpiLibrary::Handle request,
            bool may_sleep) const {
    const Clock::time_point start = Clock::now();
    while (true) {
      int is_done = 0;
      check(library_.test(&request, &is_done, nullptr));
      if (is_done != 0) return;
      const Clock::duration waited = Clock::now() - start;
      if (waited > world.timeout()) throw DeviceError(world.lateness(call.name()));
      if (may_sleep && waited > spin_time) {
        std::this_thread::sleep_for(spin_time / 4);
      } else {
        std::this_thread::yield();
      }
    }
  }

  /// MPI would give calls that differ a wrong result, or none.
  void require_agreement(const World& world, const CollectiveCall& call) {
    signatures_[rank] = {static_cast<std::int64_t>(call.collective.kind), call.collective.root,
                         static_cast<std::int64_t>(call.dtype), call.count};
    const CollectiveCall gather({.kind = Kind::all_gather},
                                {.dtype = uint8, .shape = {size, sizeof(Signature)}});
    wait(world, call, begin(gather, signatures_.data()), true);
    for (int other = 1; other < size; ++other) {
      if (signatures_[other] == signatures_[0]) continue;
      fail("{}: every rank must make the same calls, but rank 0 is at {}, and rank {} at {}",
           call.name(), signatures_[0].describe(), other, signatures_[other].describe());
    }
  }

  const MpiLibrary library_{open_mpi()};
  MpiLibrary::Handle ranks_ = nullptr;
  bool ends_mpi_ = false;
  int fork_depth_ = fork_depth();

  std::mutex mutex_;
  std::vector<Signature> signatures_;
  /// Why no more calls can be made. A request may then be unfinished, so MPI is left alone.
  std::string loss_;
};

int World::launched_size() {
  // Open MPI's mpirun, other MPIs' launchers, and Slurm's srun.
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const std::string size = variable(name);
    if (!size.empty()) return std::max(1, std::atoi(size.c_str()));
  }
  return 1;
}

World::World(std::shared_ptr<Mpi> mpi, Seconds timeout)
    : mpi_(std::move(mpi)),
      timeout_(timeout),
      rank_(mpi_->rank),
      size_(mpi_->size),
      local_rank_(mpi_->local_rank) {}

World& World::join(Seconds timeout) {
  if (World* world = joined) return *world;
  const auto mpi = std::make_shared<Mpi>();
  static std::atomic<bool> has_tried = false;
  require<DeviceError>(!has_tried.exchange(true), "init: MPI failed to start, and cannot again");
  if (!ends_within(timeout, [mpi] { mpi->start(); })) {
    fail<DeviceError>("a rank {}", lateness_of("init", timeout));
  }
  // Each would otherwise train alone, and all would write the same files.
  require<DeviceError>(mpi->size == launched_size(),
                       "init: {} processes were started, but Open MPI finds {}. Start them with "
                       "Open MPI's mpirun, or with srun --mpi=pmix",
                       launched_size(), mpi->size);
  joined = new World(mpi, timeout);
  ::on_exit([](int status, void*) { current().mpi_->leave(status); }, nullptr);
  return current();
}

World& World::current() { return *joined; }

void World::run(const CollectiveCall& call, void* buffer) {
  if (call.collective.kind != Kind::join) mpi_->run(*this, call, buffer);
}

std::string World::lateness(const char* what) const {
  return fmt::format("rank {} {}", rank_, lateness_of(what, timeout_));
}

bool ends_within(Seconds timeout, std::function<void()> work) {
  std::packaged_task<void()> task(std::move(work));
  std::future<void> result = task.get_future();
  std::thread(std::move(task)).detach();
  if (result.wait_for(timeout) != std::future_status::ready) return false;
  result.get();
  return true;
}

}  // namespace tenslet::runtime
