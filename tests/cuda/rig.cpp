#include "cuda/rig.hpp"

#include <cstdlib>

#include "base/check.hpp"

namespace tenslet::cuda {

testing::AssertionResult mentions(std::string_view text, std::string_view part) {
  if (text.find(part) != std::string_view::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << '"' << text << "\" lacks \"" << part << '"';
}

HostTest::HostTest() {
  fake_cuda::install({});
  std::string name = testing::TempDir() + "tenslet-cuda-XXXXXX";
  folder = mkdtemp(name.data());
  configuration = {.compilers = Configuration::from_environment().compilers,
                   .cache_folder = folder / "cache"};
}

HostTest::~HostTest() {
  EXPECT_EQ(fake_cuda::take_violations(), std::vector<std::string>());
  EXPECT_EQ(fake_cuda::holdings().contexts, 0);
  EXPECT_EQ(fake_cuda::holdings().objects, 0);
  std::filesystem::remove_all(folder);
}

Step probe_step(const std::string& members) {
  Step step{.name = "probe", .header = "common.cuh", .threads = 128};
  step.definitions = fmt::format(R"(
struct Kernel {{
  struct Parameters {{
    const Word* input;
    Word* output;
    Word* scratch;
    Word scalar;
    {}
  }};
  TS_DEVICE static void run(const Parameters& given) {{
    grid_dependency_wait();
    *given.output = *given.input + *given.scratch + given.scalar;
  }}
}};)",
                                 members);
  step.parameters.add_address({.operand = 0});
  step.parameters.add_address({.operand = 1, .offset = 16});
  step.parameters.add_address({.kind = Place::Kind::workspace});
  step.parameters.add_scalar(0);
  return step;
}

Rig::Rig(const Configuration& configuration) {
  runtime::Discovery found = discover(configuration);
  require<DeviceError>(!found.backends.empty(), "{}", found.reason);
  backend = std::move(found.backends.front());
  queue = backend->make_queue();

  const DeviceInfo info = backend->describe();
  const Target target{.architecture = std::stoi(info.architecture.substr(3)),
                      .shared_bytes = static_cast<int>(info.shared_bytes)};
  const auto driver = std::make_shared<Driver>(configuration.driver);
  compiler_ = std::make_unique<Compiler>(
      Nvrtc::find(configuration.compilers, driver->version(), target.architecture),
      target.architecture, configuration);
  const auto build = [this](const Step& step) {
    return compiler_->build(step.name, step.source());
  };
  modules_ = std::make_unique<Modules>(std::make_shared<Context>(driver, 0), build, target,
                                       [this] { ++compiles; });
}

Rig::~Rig() {
  for (const std::uintptr_t allocation : allocations_) backend->release(allocation);
  queue.reset();
}

runtime::Address Rig::buffer(std::int64_t bytes) {
  return {allocations_.emplace_back(backend->allocate(bytes))};
}

std::unique_ptr<Kernel> Rig::load(std::vector<Step> steps, std::int64_t extent) {
  return std::make_unique<Kernel>(
      Plan{.steps = std::move(steps), .extents = {extent, extent}, .inputs = 1}, *modules_);
}

runtime::Launch Rig::bind(const Kernel& kernel) {
  return {
      .kernel = &kernel, .operands = {buffer(), buffer()}, .scalars = {7}, .workspace = buffer()};
}

fake_cuda::Activity Rig::finish() {
  backend->synchronize(*queue);
  return fake_cuda::take_activity();
}

}  // namespace tenslet::cuda
