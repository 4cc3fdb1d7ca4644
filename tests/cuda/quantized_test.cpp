// Which kernels a product with quantized weights takes, and that they compile for each card.
#include <cstdint>
#include <cstdlib>
#include <string>

#include "cuda/card.hpp"

namespace tenslet {
namespace {

class Quantized : public CardTest {
 protected:
  static int architecture() {
    const char* name = std::getenv("TENSLET_FAKE_ARCH");
    return name == nullptr ? 90 : std::atoi(name);
  }

  static QuantizedWeight weight_of(WeightFormat format, std::int64_t block_bytes, std::int64_t out,
                                   std::int64_t in) {
    return {empty({out / 16, in / 128, block_bytes}, uint8), out, in, format};
  }

  /// The names of the kernels that have run, each followed by a space.
  static std::string launched() {
    std::string names;
    for (const fake_cuda::KernelRun& kernel : finish().kernels) (names += kernel.name) += ' ';
    return names;
  }
};

#define EXPECT_LAUNCHED(text) EXPECT_PRED_FORMAT2(testing::IsSubstring, text, launched())

TEST_F(Quantized, RowsAreMultipliedWithoutUnpackingTheMatrix) {
  const bool has_tensor_cores = architecture() >= 80;
  quantized_linear(empty({3, 4096}, bfloat16), weight_of(WeightFormat::q4_k, 1216, 256, 4096));
  EXPECT_LAUNCHED(has_tensor_cores ? "quantized_gemm_mma" : "quantized_gemm_simt");
  quantized_linear(empty({3, 256}), weight_of(WeightFormat::q5_1, 1536, 256, 256));
  EXPECT_LAUNCHED("quantized_gemm_simt");
  quantized_linear(empty({100, 256}, float16), weight_of(WeightFormat::q8_0, 2176, 256, 256));
  EXPECT_LAUNCHED(architecture() == 90 ? "quantized_gemm_sm90"
                  : has_tensor_cores   ? "quantized_gemm_mma"
                                       : "dequantize");
}

TEST_F(Quantized, ManyRowsUnpackALargeMatrixInSlabs) {
  const QuantizedWeight weight = weight_of(WeightFormat::q6_k, 1696, 128 << 10, 2048);
  quantized_linear(empty({4096, 2048}, bfloat16), weight);
  int slabs = 0;
  for (const fake_cuda::KernelRun& kernel : finish().kernels) slabs += kernel.name == "dequantize";
  EXPECT_EQ(slabs, 2);
}

TEST_F(Quantized, AnEmbeddingIsOneKernel) {
  quantized_embedding(empty({5}, int64), weight_of(WeightFormat::uint4, 1216, 64, 128), bfloat16);
  EXPECT_EQ(launched(), "dequantize ");
}

}  // namespace
}  // namespace tenslet
