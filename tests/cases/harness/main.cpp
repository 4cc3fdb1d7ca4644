// Registers each test of the table once for each device and path, as "target/family.topic".
//
//   TENSLET_REQUIRE=cuda  A missing device fails, where it would otherwise be skipped.
//   TENSLET_LARGE=1       The large_ tests run on the CPU and on software adapters too.
//   TENSLET_THOROUGH=1    A software adapter runs every case in full, and not its usual share.
//   TENSLET_VALUES=0      Calls are made, but values are not compared. Tests of values alone skip.
//   TENSLET_VERBOSE=1     Each case is named before it runs, to place a hang or a crash.
//
// On CUDA, TENSLET_CUDA_CHOICE=1, 2 and so on take the cases through the tiles that they would
// not otherwise be given.
#include <algorithm>
#include <array>
#include <cstdio>
#include <utility>

#include <gtest/gtest.h>

#include <tenslet/tenslet.hpp>

#include "cases/harness/environment.hpp"
#include "cases/harness/table.hpp"

namespace tenslet::cases {
namespace {

struct Target {
  const char* name;
  const char* device;
  /// Only for the families that have paths.
  std::optional<KernelPath> path;
};

constexpr Target targets[] = {
    {"cpu", "cpu", {}},
    {"cpu", "cpu", KernelPath::sm90},
    {"cuda", "cuda", {}},
    {"cuda_sm90", "cuda", KernelPath::sm90},
    {"cuda_mma", "cuda", KernelPath::mma},
    {"cuda_simt", "cuda", KernelPath::simt},
    {"webgpu", "webgpu", {}},
    {"webgpu", "webgpu", KernelPath::sm90},
};

bool has_path(Device device, KernelPath path) {
  if (device.kind() != DeviceKind::cuda || path == KernelPath::simt) return true;
  const int generation = std::stoi(describe(device).architecture.substr(std::size("sm_") - 1));
  return path == KernelPath::sm90 ? generation == 90 : generation >= 80;
}

/// Most WebGPU drivers stop at 2 or 4 GiB for one buffer.
bool can_hold(std::int64_t bytes, Device device) {
  if (device.kind() != DeviceKind::webgpu) return true;
  try {
    empty({bytes}, uint8, device);
  } catch (const OutOfMemoryError&) {
    return false;
  }
  return true;
}

/// A software adapter is a hundred times slower than a GPU, so it takes a share of each test. Where
/// a family is repeated for each dtype, the halves and TF32 take every fourth case, from different
/// starts. Only the first of several cases goes through every stage.
struct Share {
  Share(const std::string& name, std::size_t count)
      : is_whole(!describe(default_device()).is_software || setting("TENSLET_THOROUGH") == "1") {
    const std::string family = name.substr(0, name.find('.'));
    const auto is_of = [&](std::string_view suffix) { return family.ends_with(suffix); };
    if (is_whole || std::ranges::none_of(std::array{"float16", "tf32"}, is_of)) return;
    step = 4;
    first = name.size() % std::clamp<std::size_t>(count, 1, step);
  }

  bool is_whole;
  std::size_t first = 0;
  std::size_t step = 1;
};

void run_cases(const std::string& name, const Cases& cases) {
  const Share share(name, cases.size());
  constexpr int shown_in_full = 3;
  int failures = 0;
  std::string report;
  for (std::size_t at = share.first; at < cases.size(); at += share.step) {
    const Case& test = cases[at];
    if (setting("TENSLET_VERBOSE") == "1") std::fputs((to_string(test) + "\n").c_str(), stderr);
    const bool is_in_full = share.is_whole || (at == 0 && cases.size() > 1);
    const std::string fault = is_in_full ? check(test) : check_briefly(test);
    if (fault.empty()) continue;
    report += "\n" + (++failures <= shown_in_full ? fault : "also " + to_string(test));
    if (!trouble_with(default_device()).empty()) {
      report += "\nThe device is lost, so no more cases ran.";
      break;
    }
  }
  EXPECT_FALSE(cases.empty());
  if (failures > 0) ADD_FAILURE() << failures << " of " << cases.size() << " cases:" << report;
}

class TableTest : public testing::Test {
 public:
  TableTest(const Target& target, const Table::Entry& entry) : target_(target), entry_(entry) {}

  void TestBody() override {
    const Device device(target_.device);
    if (const std::string trouble = trouble_with(device); !trouble.empty()) {
      ASSERT_FALSE(is_required(target_.device)) << target_.device << " is required: " << trouble;
      GTEST_SKIP() << trouble;
    }
    const KernelPath path = target_.path.value_or(KernelPath::sm90);
    if (target_.path && !has_path(device, path)) GTEST_SKIP() << "the card lacks this path";
    const bool is_large = entry_.name.find(".large_") != std::string::npos;
    const bool is_slow = device.kind() == DeviceKind::cpu || describe(device).is_software;
    if (is_large && is_slow && setting("TENSLET_LARGE") != "1") {
      GTEST_SKIP() << "without a GPU, this needs TENSLET_LARGE=1";
    }
    if (entry_.name.find("past_2_31") != std::string::npos &&
        !can_hold(std::int64_t{5} << 30, device)) {
      GTEST_SKIP() << "the device cannot hold a tensor of this size";
    }
    set_default_device(device);
    const SettingsScope scope(path);
    entry_.body();
    // Shards share the device.
    if (is_large) release_cached_memory(device);
  }

 private:
  const Target& target_;
  const Table::Entry& entry_;
};

void register_tests(const Table& table) {
  for (const Target& target : targets) {
    for (const Table::Entry& entry : table.entries()) {
      const bool has_paths = entry.name.starts_with("matmul") ||
                             entry.name.starts_with("attention") || entry.name.starts_with("conv_");
      if (has_paths != target.path.has_value()) continue;
      const std::size_t dot = entry.name.find('.');
      const std::string suite = fmt::format("{}/{}", target.name, entry.name.substr(0, dot));
      testing::RegisterTest(suite.c_str(), entry.name.substr(dot + 1).c_str(), nullptr, nullptr,
                            __FILE__, __LINE__, [&] { return new TableTest(target, entry); });
    }
  }
}

}  // namespace

void Table::add(std::string name, Cases cases) {
  auto body = [name, cases = std::move(cases)] { run_cases(name, cases); };
  add_scenario(std::move(name), std::move(body));
}

void Table::add_scenario(std::string name, std::function<void()> body) {
  entries_.push_back({std::move(name), std::move(body)});
}

void Table::add_value_scenario(std::string name, std::function<void()> body) {
  add_scenario(std::move(name), [body = std::move(body)] {
    if (!checks_values()) GTEST_SKIP() << "this driver computes no values";
    body();
  });
}

}  // namespace tenslet::cases

int main(int argc, char** argv) {
  using namespace tenslet::cases;
  testing::InitGoogleTest(&argc, argv);
  Table table;
  for (const auto add : {add_elementwise,   add_integers,
                         add_movement,      add_indexed_writes,
                         add_sorting,       add_reductions,
                         add_normalisation, add_matmul,
                         add_attention,     add_attention_gradients,
                         add_gradients,     add_extremes,
                         add_large,         add_scenarios,
                         add_errors,        add_races,
                         add_walks,         add_properties,
                         add_windows,       add_fp8}) {
    add(table);
  }
  register_tests(table);
  return RUN_ALL_TESTS();
}
