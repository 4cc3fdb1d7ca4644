// Finding cards, the reasons for finding none, and the environment's part in it.
#include <cstdlib>
#include <map>
#include <optional>

#include "cuda/rig.hpp"

namespace tenslet::cuda {
namespace {

class Discover : public HostTest {
 protected:
  std::string reason() {
    const runtime::Discovery found = discover(configuration);
    EXPECT_TRUE(found.backends.empty());
    return found.reason;
  }
};

TEST_F(Discover, DescribesEachCardWithoutClaimingIt) {
  fake_cuda::install({.architectures = {90, 75}});
  const runtime::Discovery found = discover(configuration);
  ASSERT_EQ(found.backends.size(), 2) << found.reason;
  const DeviceInfo hopper = found.backends[0]->describe();
  EXPECT_TRUE(mentions(hopper.name, "H100"));
  EXPECT_EQ(hopper.architecture, "sm_90a");
  EXPECT_EQ(hopper.compute_units, 132);
  EXPECT_EQ(hopper.shared_bytes, 232448);
  EXPECT_EQ(hopper.cache_bytes, 50 << 20);
  EXPECT_EQ(hopper.memory_bytes, 79LL << 30);
  EXPECT_EQ(found.backends[1]->describe().architecture, "sm_75");
  EXPECT_EQ(fake_cuda::holdings().contexts, 0);
}

TEST_F(Discover, NoDriver) {
  configuration.driver = folder / "libcuda.so.1";
  EXPECT_TRUE(mentions(reason(), "no NVIDIA driver is installed"));
}

TEST_F(Discover, OnlyTheToolkitsStub) {
  fake_cuda::fail_call("cuDriverGetVersion", CUDA_ERROR_STUB_LIBRARY);
  EXPECT_TRUE(mentions(reason(), "stub"));
}

TEST_F(Discover, DriverTooOld) {
  fake_cuda::install({.driver_version = 12010});
  EXPECT_TRUE(mentions(reason(), "too old: it supports CUDA 12.1, and Tenslet needs 12.2"));
}

TEST_F(Discover, DriverThatCannotStart) {
  fake_cuda::fail_call("cuInit", CUDA_ERROR_SYSTEM_DRIVER_MISMATCH);
  EXPECT_TRUE(mentions(reason(), "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"));
}

TEST_F(Discover, NoCard) {
  fake_cuda::install({.architectures = {}});
  EXPECT_TRUE(mentions(reason(), "finds no card"));
}

TEST_F(Discover, CardTooOld) {
  fake_cuda::install({.architectures = {70}});
  EXPECT_TRUE(mentions(reason(), "V100 is too old a card: it is sm_70"));
}

TEST_F(Discover, AnOldCardDoesNotHideANewOne) {
  fake_cuda::install({.architectures = {70, 80}});
  const runtime::Discovery found = discover(configuration);
  ASSERT_EQ(found.backends.size(), 1);
  EXPECT_EQ(found.backends[0]->describe().architecture, "sm_80");
}

TEST_F(Discover, NvrtcNotFound) {
  configuration.compilers = {folder / "libnvrtc.so.13"};
  EXPECT_TRUE(mentions(reason(), "NVRTC not found"));
  EXPECT_TRUE(mentions(reason(), "TENSLET_NVRTC"));
}

TEST_F(Discover, PassesOverWhatIsNotNvrtc) {
  configuration.compilers.insert(configuration.compilers.begin(), "libm.so.6");
  EXPECT_EQ(discover(configuration).backends.size(), 1);
  configuration.compilers.resize(1);
  EXPECT_TRUE(mentions(reason(), "libm.so.6 has no function nvrtc"));
}

TEST_F(Discover, NvrtcMustSuitTheDriverAndTheCard) {
  const auto objection = [&](int driver_version, int architecture) {
    return message_of<DeviceError>(
        [&] { Nvrtc::find(configuration.compilers, driver_version, architecture); });
  };
  EXPECT_TRUE(mentions(objection(11080, 80), "too new for a driver that supports CUDA 11.8"));
  EXPECT_TRUE(mentions(objection(CUDA_VERSION, 990), "cannot compile for sm_990"));
}

/// Sets variables, and puts them back as they were.
class Environment : public testing::Test {
 protected:
  ~Environment() override {
    for (const auto& [name, value] : saved_) assign(name, value);
  }

  void set(const std::string& name, const std::optional<std::string>& value) {
    const char* before = std::getenv(name.c_str());
    saved_.try_emplace(name, before != nullptr ? std::optional<std::string>(before) : std::nullopt);
    assign(name, value);
  }

 private:
  static void assign(const std::string& name, const std::optional<std::string>& value) {
    value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
  }

  std::map<std::string, std::optional<std::string>> saved_;
};

TEST_F(Environment, ChoosesTheCacheFolder) {
  const auto cache = [] { return Configuration::from_environment().cache_folder; };
  set("TENSLET_CACHE_DIR", "/chosen");
  set("XDG_CACHE_HOME", "/caches");
  set("HOME", "/home/user");
  EXPECT_EQ(cache(), "/chosen/cuda");
  set("TENSLET_CACHE_DIR", "");
  EXPECT_EQ(cache(), "/caches/tenslet/cuda");
  set("XDG_CACHE_HOME", "relative");
  EXPECT_EQ(cache(), "/home/user/.cache/tenslet/cuda");
  set("HOME", std::nullopt);
  EXPECT_EQ(cache(), "");
}

TEST_F(Environment, ANamedCompilerIsTheOnlyOne) {
  using Places = std::vector<std::string>;
  set("TENSLET_NVRTC", "/wheel/libnvrtc.so.12");
  EXPECT_EQ(Configuration::from_environment().compilers, Places{"/wheel/libnvrtc.so.12"});
  set("TENSLET_NVRTC", "/");
  EXPECT_EQ(Configuration::from_environment().compilers,
            (Places{"/libnvrtc.so.13", "/libnvrtc.so.12"}));
}

TEST_F(Environment, SetsTheSwitches) {
  set("TENSLET_CUDA_CHECKED", std::nullopt);
  set("TENSLET_CUDA_OVERLAP", std::nullopt);
  EXPECT_FALSE(Configuration::from_environment().checked);
  EXPECT_TRUE(Configuration::from_environment().overlap);
  set("TENSLET_CUDA_CHECKED", "1");
  set("TENSLET_CUDA_OVERLAP", "0");
  EXPECT_TRUE(Configuration::from_environment().checked);
  EXPECT_FALSE(Configuration::from_environment().overlap);
}

}  // namespace
}  // namespace tenslet::cuda
