#include "backends/cuda/bundle/bundle.hpp"

#include <algorithm>
#include <cstdlib>
#include <set>
#include <vector>

#include <tenslet/sha256.hpp>

#include "backends/cuda/bundle/cards.hpp"
#include "backends/cuda/driver/driver.hpp"
#include "backends/cuda/jit/compiler.hpp"
#include "base/check.hpp"
#include "ir/work.hpp"

namespace tenslet::cuda {

const BundleContents& Bundle::contents() const {
  const std::lock_guard lock(mutex_);
  if (!contents_) contents_ = read_bundle(path_);
  return *contents_;
}

const std::string* Bundle::find(const Step& step, int architecture) const {
  const auto& cubins = contents().cubins;
  const auto found = cubins.find({architecture, sha256(step.source())});
  return found != cubins.end() ? &found->second : nullptr;
}

Plan Bundle::plan(const ir::Problem& problem, const Target& card) const {
  const auto first_missing = [&](const Plan& plan) {
    return std::ranges::find_if(
        plan.steps, [&](const Step& step) { return find(step, card.architecture) == nullptr; });
  };
  const auto is_here = [&](const Plan& plan) { return first_missing(plan) == plan.steps.end(); };

  Plan best = make_plan(problem, card);
  if (is_here(best)) return best;
  for (int choice = 1; choice < best.choices; ++choice) {
    if (Plan plan = make_plan(problem, card, choice); is_here(plan)) return plan;
  }
  std::vector<Target> others(reference_cards().begin(), reference_cards().end());
  std::ranges::stable_sort(others, {}, [&](const Target& other) {
    return std::abs(other.multiprocessors - card.multiprocessors);
  });
  for (const Target& other : others) {
    if (other.architecture != card.architecture || other.shared_bytes > card.shared_bytes) continue;
    if (Plan plan = make_plan(problem, other); is_here(plan)) return plan;
  }
  const ir::Work work = ir::work_of(problem);
  refuse(fmt::format("{} ({} of {})", first_missing(best)->name, work.kind, work.shapes),
         card.architecture);
}

const std::string& Bundle::cubin(const Step& step, int architecture, int driver_version) const {
  const int needed = contents().compiler_version;
  require<DeviceError>(needed / 1000 <= driver_version / 1000,
                       "{}: this kernel bundle was built by NVRTC {}, too new for a driver that "
                       "supports CUDA {}; make it again with an older one in TENSLET_NVRTC",
                       path_, version_name(needed), version_name(driver_version));
  const std::string* found = find(step, architecture);
  if (found == nullptr) refuse(step.name, architecture);
  return *found;
}

void Bundle::refuse(const std::string& what, int architecture) const {
  std::set<int> held;
  for (const auto& [key, cubin] : contents().cubins) held.insert(key.first);
  std::string names;
  for (const int each : held) names += (names.empty() ? "" : ", ") + architecture_name(each);
  require<UnsupportedError>(held.contains(architecture),
                            "{}: this kernel bundle is for {}, but the card is {}; make it again "
                            "with that among --arch",
                            path_, names, architecture_name(architecture));
  fail<UnsupportedError>(
      "{}: this kernel bundle lacks {} for {}; make it again from a job that does this too, or "
      "that warms up for it",
      path_, what, architecture_name(architecture));
}

}  // namespace tenslet::cuda
