// Recording, saving and using a kernel bundle.
#include "backends/cuda/bundle/bundle.hpp"

#include <fstream>

#include <tenslet/sha256.hpp>

#include "backends/cuda/bundle/cards.hpp"
#include "backends/cuda/bundle/recorder.hpp"
#include "base/shape.hpp"
#include "cuda/rig.hpp"

namespace tenslet::cuda {
namespace {

namespace fs = std::filesystem;

ir::Operand dense(const Shape& shape, DType dtype = bfloat16) {
  return {.dtype = dtype, .shape = shape, .strides = contiguous_strides(shape)};
}

ir::Problem copy_to(DType dtype) { return {ir::Copy{}, {dense({64})}, {dense({64}, dtype)}}; }

ir::Problem product(std::int64_t m, std::int64_t n, std::int64_t k) {
  return {ir::Matmul{}, {dense({m, k}), dense({k, n})}, {dense({m, n})}};
}

ir::Problem quantized_product(std::int64_t m, std::int64_t n, std::int64_t k) {
  return {ir::QuantizedMatmul{},
          {dense({m, k}), dense({n / 16, k / 128, 1152}, uint8)},
          {dense({m, n})}};
}

ir::Problem packed_attention() {
  const ir::Operand q = dense({700, 32, 128});
  const ir::Operand k = dense({700, 8, 128});
  const ir::Operand cache = dense({100, 8, 64, 128});
  return {ir::CachedAttention{},
          {q, k, k, dense({5}, int32), dense({5, 40}, int32), cache, cache, dense({6}, int32)},
          {q, cache, cache}};
}

class Bundles : public HostTest {
 protected:
  std::string write(const std::string& bytes) const {
    std::ofstream(folder / "app.kernels", std::ios::binary) << bytes;
    return folder / "app.kernels";
  }

  std::unique_ptr<runtime::Backend> open_card(int architecture) const {
    fake_cuda::install({.architectures = {architecture}});
    runtime::Discovery found = discover(configuration);
    EXPECT_EQ(found.reason, "");
    return std::move(found.backends.at(0));
  }

  /// From here on there is neither NVRTC nor a cache.
  void deploy(const std::string& bytes) {
    configuration = {.bundle = std::make_shared<Bundle>(write(bytes))};
  }

  /// The bundle of these problems, with nothing in place of the code.
  BundleContents outline(const std::vector<ir::Problem>& problems, int architecture) const {
    Recorder recorder(folder / "record", {architecture}, {});
    for (const ir::Problem& problem : problems) recorder.add(problem);
    BundleContents contents;
    for (const fs::path& path : fs::recursive_directory_iterator(folder / "record")) {
      if (path.extension() == ".cu") contents.cubins[{architecture, path.stem()}];
    }
    fs::remove_all(folder / "record");
    return contents;
  }
};

TEST_F(Bundles, RunWithoutNvrtcOnACardThatTheJobNeverSaw) {
  configuration.record_folder = folder / "record";
  configuration.record_architectures = {80};
  open_card(90)->prepare(copy_to(float32));
  deploy(encode_bundle(compile_recording(folder / "record", configuration)));
  {
    int compiles = 0;
    const auto backend = open_card(80);
    backend->count_compile = [&] { ++compiles; };
    const auto kernel = backend->prepare(copy_to(float32));
    EXPECT_EQ(compiles, 0);
    const auto queue = backend->make_queue();
    const std::uintptr_t memory = backend->allocate(1024);
    backend->launch(*queue, {kernel.get(), {{memory}, {memory, 512}}});
    backend->release(memory);
    EXPECT_EQ(fake_cuda::take_activity().kernels.size(), 1);
    EXPECT_TRUE(mentions(message_of<UnsupportedError>([&] { backend->prepare(copy_to(float16)); }),
                         "app.kernels: this kernel bundle lacks copy (copy of float16 [64])"));
  }
  EXPECT_TRUE(
      mentions(message_of<UnsupportedError>([&] { open_card(90)->prepare(copy_to(float32)); }),
               "is for sm_80, but the card is sm_90a"));
}

TEST_F(Bundles, AreBuiltForJetsonThor) {
  const int architecture = parse_architecture("sm_110");
  if (Nvrtc::find(configuration.compilers, CUDA_VERSION, 90).version() < 13000) {
    GTEST_SKIP() << "NVRTC knows sm_110 from CUDA 13 on";
  }
  configuration.record_folder = folder / "record";
  configuration.record_architectures = {architecture};
  open_card(90)->prepare(copy_to(float32));
  const BundleContents contents = compile_recording(folder / "record", configuration);
  EXPECT_FALSE(contents.cubins.empty());
  for (const auto& [key, cubin] : contents.cubins) {
    EXPECT_EQ(key.first, 110);
    EXPECT_TRUE(cubin.starts_with("\177ELF"));
  }
}

TEST_F(Bundles, StopCompilingWhenThePollThrows) {
  configuration.record_folder = folder / "record";
  configuration.record_architectures = {80};
  open_card(90)->prepare(copy_to(float32));
  const auto stop = [] { throw ArgumentError("stop"); };
  EXPECT_THROW(compile_recording(folder / "record", configuration, stop), ArgumentError);
}

TEST_F(Bundles, HoldAPlanForEveryCardOfAnArchitecture) {
  const ir::Operand heads = dense({4, 12, 700, 64});
  const ir::Operand statistics = dense({4, 12, 700, 2}, float32);
  const ir::Reduce sum{ir::Reduce::Kind::sum, 1, ir::Expr::identity(ir::Type::f32)};
  const std::vector<ir::Problem> problems{product(128, 768, 768),
                                          product(1500, 1536, 384),
                                          product(384, 512, 100'000),
                                          quantized_product(3, 4096, 4096),
                                          quantized_product(200, 6144, 4096),
                                          {sum, {dense({100, 1 << 16})}, {dense({100})}},
                                          {ir::Attention{}, {heads, heads, heads}, {heads}},
                                          packed_attention(),
                                          {ir::AttentionGradient{},
                                           {heads, heads, statistics, heads, heads, heads},
                                           {heads, heads, heads}}};
  int substitutes = 0;
  for (const int architecture : {75, 86, 90, 110, 120}) {
    Target card = *std::ranges::find(reference_cards(), architecture, &Target::architecture);
    for (const ir::Problem& problem : problems) {
      const Bundle bundle(write(encode_bundle(outline({problem}, architecture))));
      for (card.multiprocessors = 8; card.multiprocessors <= 200; card.multiprocessors += 24) {
        const Plan plan = bundle.plan(problem, card);
        for (const Step& step : plan.steps) {
          EXPECT_TRUE(bundle.contents().cubins.contains({architecture, sha256(step.source())}));
        }
        const Plan best = make_plan(problem, card);
        substitutes += plan.steps.back().source() != best.steps.back().source() ? 1 : 0;
      }
    }
  }
  EXPECT_GT(substitutes, 0);
}

TEST_F(Bundles, KeepTheQuantizedKernelsForHundredsOfRows) {
  EXPECT_TRUE(all_cards_support(quantized_product(1024, 28672, 4096)));
}

TEST_F(Bundles, GiveAReferenceCardItsOwnBestPlan) {
  const std::vector<ir::Problem> problems{product(128, 768, 768), product(4096, 768, 768)};
  const Bundle bundle(write(encode_bundle(outline(problems, 90))));
  for (const Target& card : reference_cards()) {
    if (card.architecture != 90) continue;
    for (const ir::Problem& problem : problems) {
      EXPECT_EQ(bundle.plan(problem, card).steps[0].source(),
                make_plan(problem, card).steps[0].source());
    }
  }
}

TEST_F(Bundles, AreRefusedWhereverTheyAreDamaged) {
  const std::string whole = encode_bundle({.cubins = {{{90, "hash"}, "code"}}});
  EXPECT_EQ(read_bundle(write(whole)).cubins.at({90, "hash"}), "code");
  for (std::size_t at = 0; at < whole.size(); ++at) {
    std::string changed = whole;
    changed[at] = static_cast<char>(changed[at] ^ 1);
    EXPECT_THROW(read_bundle(write(changed)), FileError) << at;
    EXPECT_THROW(read_bundle(write(whole.substr(0, at))), FileError) << at;
  }
}

TEST_F(Bundles, SayWhatIsWrongAtTheFirstKernelAndKeepTheCard) {
  const auto refusal = [&](const std::string& bytes) {
    deploy(bytes);
    return message_of<Error>([&] { open_card(90)->prepare(copy_to(float32)); });
  };
  std::string later = encode_bundle({});
  later[16] = 2;
  BundleContents newer = outline({copy_to(float32)}, 90);
  newer.compiler_version = 99'000;
  EXPECT_TRUE(mentions(refusal(later), "has format version 2, but this Tenslet reads 1"));
  EXPECT_TRUE(mentions(refusal(encode_bundle({}) + "\n"), "is damaged"));
  EXPECT_TRUE(mentions(refusal(encode_bundle({.library = "0.0"})), "is for Tenslet 0.0, but"));
  EXPECT_TRUE(mentions(refusal(encode_bundle(newer)), "NVRTC 99.0, too new for a driver"));
  EXPECT_TRUE(mentions(refusal("version https://git-lfs.github.com/spec/v1\n"), "Git LFS"));
  EXPECT_TRUE(mentions(refusal(""), "is not a kernel bundle"));
  EXPECT_TRUE(mentions(message_of<FileError>([&] { read_bundle(folder / "absent"); }), "open"));
}

TEST_F(Bundles, NeedARecordingOfThisLibrary) {
  const auto refusal = [&] {
    return message_of<FileError>([&] { compile_recording(folder, configuration); });
  };
  EXPECT_TRUE(mentions(refusal(), "no kernels were recorded"));
  fs::create_directory(folder / "0.0-other");
  EXPECT_TRUE(mentions(refusal(), "the job ran Tenslet 0.0-other"));
  EXPECT_EQ(parse_architecture("sm_90a"), 90);
  EXPECT_EQ(parse_architecture("120"), 120);
  EXPECT_TRUE(
      mentions(message_of<ArgumentError>([] { parse_architecture("sm_70"); }), "sm_75, sm_80"));
}

}  // namespace
}  // namespace tenslet::cuda
