// Checks and times every CUDA kernel that the planner could pick for each problem, to show how well
// it picks. Usage: tenslet_sweep [--best N] [--shared KIB] [--tolerance X] PROBLEM...
// problems.hpp describes the problems.
//
// With --shared, it plans as for a card with that much shared memory, so that a large card can run
// the variants of a small one: `--shared 99 gemm:512x512x512:mma` gives those of sm_86.
//
// Prints a line per kernel, in the planner's order of preference: the problem, the median
// microseconds in a replayed graph, the last output's largest difference from the simt path's, and
// the kernel's name. It fails if a difference is past the tolerance.
#include <atomic>
#include <cmath>
#include <future>
#include <limits>
#include <optional>
#include <span>
#include <thread>

#include "backends/cuda/backend.hpp"
#include "backends/cuda/discover.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "problems.hpp"

namespace tenslet::sweep {
namespace {

using KernelPointer = std::shared_ptr<const runtime::Kernel>;

constexpr std::int64_t arena_bytes = std::int64_t{4} << 30;
constexpr int rounds = 5;

struct Job {
  std::string text;
  ir::Problem problem;
  /// The reference, the comparison, a filling for each input and the output, then the candidates.
  std::vector<cuda::Plan> plans;
  std::vector<KernelPointer> kernels;

  std::size_t first_candidate() const { return 3 + problem.inputs.size(); }
};

Job make_job(const std::string& text, const cuda::Target& target, int best) {
  Job job{.text = text, .problem = parse_problem(text)};
  const auto add = [&](const ir::Problem& problem, int choice = 0) {
    job.plans.push_back(cuda::make_plan(problem, target, choice));
  };
  add(parse_problem(text + ":simt"));
  add(largest_difference(job.problem.outputs.back()));
  int seed = 0;
  for (const ir::Operand& input : job.problem.inputs) add(filling(input, ++seed));
  add(filling(job.problem.outputs.back(), 0));
  add(job.problem);
  const int choices = std::min(best, job.plans.back().choices);
  for (int choice = 1; choice < choices; ++choice) add(job.problem, choice);
  job.kernels.resize(job.plans.size());
  return job;
}

/// Compiles on every core, before anything is timed.
void load_all(std::vector<Job>& jobs, cuda::PlanRunner& backend) {
  std::vector<std::pair<const cuda::Plan*, KernelPointer*>> work;
  for (Job& job : jobs) {
    for (std::size_t at = 0; at < job.plans.size(); ++at) {
      work.emplace_back(&job.plans[at], &job.kernels[at]);
    }
  }
  std::atomic<std::size_t> next = 0;
  std::vector<std::future<void>> workers(std::thread::hardware_concurrency());
  for (std::future<void>& worker : workers) {
    worker = std::async(std::launch::async, [&] {
      for (std::size_t at = next++; at < work.size(); at = next++) {
        *work[at].second = backend.load(*work[at].first);
      }
    });
  }
  for (std::future<void>& worker : workers) worker.get();
}

class Runner {
 public:
  explicit Runner(cuda::PlanRunner& backend)
      : backend_(backend), queue_(backend.make_queue()), arena_(backend.allocate(arena_bytes)) {}
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner() { backend_.release(arena_); }

  /// Returns each candidate's difference.
  std::vector<float> run(const Job& job) {
    used_ = 0;
    std::int64_t workspace_bytes = 0;
    for (const cuda::Plan& plan : job.plans)
      workspace_bytes = std::max(workspace_bytes, plan.workspace_bytes);
    workspace_ = take(workspace_bytes);
    std::vector<runtime::Launch> launches = make_launches(job);
    runtime::Launch reference = launches[0];
    reference.kernel = job.kernels[0].get();
    reference.operands.back() = take(job.problem.outputs.back().extent_bytes());
    backend_.launch(*queue_, reference);

    std::vector<float> differences;
    std::vector<std::unique_ptr<runtime::Recording>> graphs;
    for (std::size_t at = job.first_candidate(); at < job.kernels.size(); ++at) {
      for (runtime::Launch& launch : launches) launch.kernel = job.kernels[at].get();
      differences.push_back(difference(job, launches[0], reference.operands.back()));
      graphs.push_back(backend_.record(launches));
    }
    const std::vector<double> seconds = time_in_turns(graphs);
    for (std::size_t at = 0; at < graphs.size(); ++at) {
      fmt::print("{} {:.2f} {:.2g} {}\n", job.text,
                 seconds[at] * 1e6 / static_cast<double>(launches.size()), differences[at],
                 job.kernels[job.first_candidate() + at]->name);
    }
    std::fflush(stdout);
    return differences;
  }

 private:
  runtime::Address take(std::int64_t bytes) {
    const runtime::Address address{arena_, used_};
    used_ += round_up(bytes, runtime::block_alignment);
    require(used_ <= arena_bytes, "a problem may take {} bytes in all", arena_bytes);
    return address;
  }

  /// Enough sets of operands that a launch never finds its own in L2.
  std::vector<runtime::Launch> make_launches(const Job& job) {
    const ir::Problem& problem = job.problem;
    const auto depth = static_cast<float>(problem.inputs[0].shape[-1]);
    const bool is_gemm = job.text.starts_with("gemm");
    std::vector<runtime::Launch> launches;
    while (launches.size() < 2 ||
           (used_ < 3 * backend_.target().l2_bytes && launches.size() < 128)) {
      runtime::Launch launch{.scalars = {ir::word(1 / std::sqrt(depth))}, .workspace = workspace_};
      for (std::size_t at = 0; at < problem.inputs.size(); ++at) {
        launch.operands.push_back(take(problem.inputs[at].extent_bytes()));
        float range = is_gemm && at == 1 ? 3.5F / std::sqrt(depth) : 3.5F;
        if (problem.inputs[at].dtype == uint8) range /= weight_over_scale(problem);
        backend_.launch(*queue_,
                        {job.kernels[2 + at].get(), {launch.operands.back()}, {ir::word(range)}});
      }
      for (const ir::Operand& output : problem.outputs)
        launch.operands.push_back(take(output.extent_bytes()));
      launches.push_back(launch);
    }
    return launches;
  }

  float difference(const Job& job, const runtime::Launch& launch, runtime::Address expected) {
    const runtime::Address output = launch.operands.back();
    const runtime::Address result = take(sizeof(float));
    backend_.launch(*queue_,
                    {job.kernels[job.first_candidate() - 1].get(), {output}, {ir::word(NAN)}});
    backend_.launch(*queue_, launch);
    backend_.launch(*queue_, {job.kernels[1].get(), {output, expected, result}, {}, workspace_});
    float value = 0;
    backend_.download(*queue_, result, std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }

  /// Each timed replay follows an untimed one, which hides the host's time to launch it.
  std::vector<double> time_in_turns(std::span<const std::unique_ptr<runtime::Recording>> graphs) {
    std::vector<std::array<double, rounds>> samples(graphs.size());
    for (std::size_t round = 0; round < rounds; ++round) {
      for (std::size_t at = 0; at < graphs.size(); ++at) {
        graphs[at]->replay(*queue_);
        const auto start = backend_.mark(*queue_, true);
        graphs[at]->replay(*queue_);
        samples[at][round] = backend_.seconds_between(*start, *backend_.mark(*queue_, true));
      }
    }
    std::vector<double> medians;
    for (std::array<double, rounds>& times : samples) {
      std::ranges::sort(times);
      medians.push_back(times[rounds / 2]);
    }
    return medians;
  }

  cuda::PlanRunner& backend_;
  std::unique_ptr<runtime::Queue> queue_;
  std::uintptr_t arena_;
  std::int64_t used_ = 0;
  runtime::Address workspace_;
};

struct Options {
  int best = std::numeric_limits<int>::max();
  int shared_kibibytes = 1 << 20;
  std::optional<float> tolerance;
  std::vector<std::string> problems;
};

Options parse_options(std::span<const std::string> arguments) {
  Options options;
  for (; arguments.size() >= 2 && arguments[0].starts_with("--");
       arguments = arguments.subspan(2)) {
    const std::string& name = arguments[0];
    if (name == "--best") {
      options.best = std::stoi(arguments[1]);
    } else if (name == "--shared") {
      options.shared_kibibytes = std::stoi(arguments[1]);
    } else {
      require(name == "--tolerance", "expected --best, --shared or --tolerance, but got {}", name);
      options.tolerance = std::stof(arguments[1]);
    }
  }
  require(!arguments.empty(), "expected problems, such as gemm:1024x1024x1024:bias:gelu");
  options.problems = {arguments.begin(), arguments.end()};
  return options;
}

void run(const Options& options) {
  const runtime::Discovery found = cuda::discover();
  require<DeviceError>(!found.backends.empty(), "no CUDA device: {}", found.reason);
  auto& backend = dynamic_cast<cuda::PlanRunner&>(*found.backends[0]);
  cuda::Target target = backend.target();
  target.shared_bytes = std::min(target.shared_bytes / 1024, options.shared_kibibytes) * 1024;

  std::vector<Job> jobs;
  jobs.reserve(options.problems.size());
  for (const std::string& text : options.problems) {
    jobs.push_back(make_job(text, target, options.best));
  }
  load_all(jobs, backend);
  Runner runner(backend);
  for (const Job& job : jobs) {
    for (const float difference : runner.run(job)) {
      require(!options.tolerance || difference <= *options.tolerance,
              "a kernel for {} is off by {}", job.text, difference);
    }
  }
}

}  // namespace
}  // namespace tenslet::sweep

int main(int count, char** arguments) {
  try {
    const std::vector<std::string> words(arguments + 1, arguments + count);
    tenslet::sweep::run(tenslet::sweep::parse_options(words));
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "tenslet_sweep: {}\n", error.what());
    return 1;
  }
}
