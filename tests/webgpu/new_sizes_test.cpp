// After a warm-up, new lengths build no pipeline. The profiler's test is here too.
#include "core/new_sizes.hpp"

#include <filesystem>

#include <tenslet/profile.hpp>

#include "webgpu/rig.hpp"

namespace tenslet::webgpu {
namespace {

using NewSizes = OnAdapter;

TEST_F(NewSizes, AThousandRandomLengthsBuildNoPipelineInBoundedMemory) {
  // Every shader leaves a file, which `stats` is checked against.
  std::string folder = testing::TempDir() + "tenslet-shaders-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  const auto shaders = [&] {
    return std::distance(std::filesystem::directory_iterator(folder), {});
  };
  const Device gpu =
      runtime::Context::attach(DeviceKind::webgpu, make_backend(adapter, {.dump_folder = folder}));

  const std::int64_t longest = adapter.info.is_software ? 72 : 700;
  const VaryingEncoder encoder(32, float32, gpu);
  const Stats before = stats(gpu);
  const auto at_first = shaders();
  warm_up(1, longest, std::cref(encoder));
  const auto built = shaders();
  EXPECT_EQ(stats(gpu).launches, before.launches);
  EXPECT_EQ(stats(gpu).compiles - before.compiles, built - at_first);
  RecordProperty("kernels", static_cast<int>(built));

  encoder(longest);
  const std::int64_t peak = stats(gpu).peak_bytes;
  run_random_lengths(1000, longest, std::cref(encoder));
  synchronize(gpu);
  EXPECT_EQ(shaders(), built);
  EXPECT_LE(stats(gpu).peak_bytes, 2 * peak);
  std::filesystem::remove_all(folder);
}

TEST_F(NewSizes, APipelineThatALaunchBuildsIsCounted) {
  Tensor x = ones({64}, float32, device());
  const Tensor y = x + ones({64}, float32, device());
  const std::int64_t before = stats(device()).compiles;
  // The same problem, but an input now shares the output's buffer.
  x += y;
  EXPECT_EQ(stats(device()).compiles, before + 1);
  x += y;
  EXPECT_EQ(stats(device()).compiles, before + 1);
}

using Profiling = OnAdapter;

TEST_F(Profiling, TimesEachDispatchAndRunsItOnceACall) {
  Tensor total = zeros({}, float32, device());
  const Tensor x = ones({1 << 19}, float32, device());
  const auto step = compile([&] { total += sum(x); });
  const Profile found = profile(step, {.repeats = 1});
  EXPECT_EQ(total.item(), 3 << 19);
  ASSERT_EQ(found.kernels.size(), 2);
  EXPECT_EQ(found.kernels[0].kind, "reduce");
  EXPECT_GT(found.kernels[0].seconds, 0);
}

}  // namespace
}  // namespace tenslet::webgpu
