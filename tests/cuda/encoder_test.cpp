// What an encoder costs on a card, as the driver sees it.

#include "cuda/card.hpp"

namespace tenslet {
namespace {

class Encoder : public CardTest {
 protected:
  static auto compiled_block(bool norm_first) {
    const nn::EncoderBlock block(
        {.width = 384, .heads = 6, .hidden = 1536, .norm_first = norm_first},
        {.dtype = bfloat16, .fill = false});
    return compile([block](const Tensor& x) { return block(x); });
  }

  Tensor upload() const { return from_bytes(bytes, {1, 1500, 384}, bfloat16); }

  std::vector<std::byte> bytes = std::vector<std::byte>(std::size_t{1500} * 384 * 2);
};

TEST_F(Encoder, ABlockIsOneUploadOneGraphOfSevenKernelsAndOneDownload) {
  for (const bool norm_first : {true, false}) {
    const auto run = compiled_block(norm_first);
    run(upload());
    finish();

    const Stats before = stats();
    const Tensor x = upload();
    finish();
    run(x).read(bytes);
    const Stats after = stats();
    EXPECT_EQ(after.uploads - before.uploads, 1);
    EXPECT_EQ(after.downloads - before.downloads, 1);
    EXPECT_EQ(after.compiles, before.compiles);

    const fake_cuda::Activity activity = finish();
    EXPECT_EQ(activity.uploads, 0);
    EXPECT_EQ(activity.downloads, 1);
    EXPECT_EQ(activity.graph_launches, 1);
    EXPECT_EQ(activity.kernels.size(), after.launches - before.launches);
    EXPECT_GT(activity.kernels.size(), 0);
    EXPECT_LE(activity.kernels.size(), 7);
  }
}

TEST_F(Encoder, InFp8OnlyAttentionsResultTakesAnotherKernel) {
  nn::EncoderBlock block({.width = 384, .heads = 6, .hidden = 1536},
                         {.dtype = bfloat16, .device = "cpu"});
  block.to_fp8().to(default_device());
  const auto run = compile([block](const Tensor& x) { return block(x); });
  const Tensor x = upload();
  finish();
  run(x);
  const fake_cuda::Activity activity = finish();
  EXPECT_EQ(activity.graph_launches, 1);
  EXPECT_EQ(activity.kernels.size(), 8);
}

TEST_F(Encoder, AReplayFollowsItsInputAndOutput) {
  const auto run = compiled_block(true);
  // Tensors this large have allocations of their own. The double objects to any later use of one
  // that has been given back, so each round shows that no node still names the last round's.
  for (int round = 0; round < 3; ++round) {
    run(empty({8, 1500, 384}, bfloat16));
    const fake_cuda::Activity activity = finish();
    EXPECT_EQ(activity.graph_launches, 1);
    if (round > 0) {
      EXPECT_GT(activity.patched_nodes, 0);
    }
    const std::int64_t held = fake_cuda::holdings().device_bytes;
    release_cached_memory();
    EXPECT_LT(fake_cuda::holdings().device_bytes, held);
  }
}

TEST_F(Encoder, ANearbyLengthNeedsNoNewKernel) {
  const auto run = compiled_block(true);
  run(empty({64, 500, 384}, bfloat16));
  finish();
  run(empty({64, 499, 384}, bfloat16));
  EXPECT_EQ(finish().loaded_modules, 0);
}

TEST_F(Encoder, RunsAgainAfterRunningOutOfMemory) {
  const auto run = compiled_block(true);
  const std::int64_t in_use = stats().bytes_in_use;
  {
    // The input is half of the card, and the block needs several times that.
    const std::int64_t batch = describe("cuda").memory_bytes / 2 / std::ssize(bytes);
    const Tensor x = empty({batch, 1500, 384}, bfloat16);
    EXPECT_THROW(run(x), OutOfMemoryError);
  }
  EXPECT_EQ(stats().bytes_in_use, in_use);
  run(upload());
  EXPECT_EQ(finish().graph_launches, 1);
}

TEST_F(Encoder, RunsAgainAfterTheDriverFailsToBuildAGraph) {
  const auto run = compiled_block(true);
  for (const char* call : {"cuGraphAddKernelNode", "cuGraphInstantiate"}) {
    fake_cuda::fail_call(call, CUDA_ERROR_UNKNOWN);
    EXPECT_THROW(run(upload()), DeviceError) << call;
  }
  run(upload());
  EXPECT_EQ(finish().graph_launches, 1);
}

}  // namespace
}  // namespace tenslet
