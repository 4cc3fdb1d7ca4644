// The rules for a tensor map that cuda.h gives, and one more: that it stays in bounds.
#include "cuda/fake/machine.hpp"

using namespace fake_cuda;

namespace {

std::size_t element_bytes(CUtensorMapDataType type) {
  switch (type) {
    case CU_TENSOR_MAP_DATA_TYPE_UINT8:
      return 1;
    case CU_TENSOR_MAP_DATA_TYPE_UINT16:
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT16:
    case CU_TENSOR_MAP_DATA_TYPE_BFLOAT16:
      return 2;
    case CU_TENSOR_MAP_DATA_TYPE_UINT64:
    case CU_TENSOR_MAP_DATA_TYPE_INT64:
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT64:
      return 8;
    default:
      return 4;
  }
}

}  // namespace

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank,
                                void* base, const cuuint64_t* sizes, const cuuint64_t* pitches,
                                const cuuint32_t* box, const cuuint32_t* steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion /*promotion*/,
                                CUtensorMapFloatOOBfill fill) {
  return call(__func__, [&] {
    const Model& model = current_card().model;
    const auto address = reinterpret_cast<CUdeviceptr>(base);
    demand(model.architecture >= 90, "sm_{} has no tensor maps", model.architecture);
    demand(reinterpret_cast<std::uintptr_t>(map) % 64 == 0, "the map is not aligned to 64 bytes");
    demand(rank >= 1 && rank <= 5, "the rank is {}, not 1 to 5", rank);
    demand(address % 16 == 0, "the address {:#x} is not aligned to 16 bytes", address);
    demand(interleave == CU_TENSOR_MAP_INTERLEAVE_NONE, "the double does not interleave");
    demand(fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE, "reads past an edge would not give zeros");

    const std::size_t element = element_bytes(type);
    std::size_t extent = element;
    std::size_t box_bytes = element;
    for (cuuint32_t axis = 0; axis < rank; ++axis) {
      const cuuint64_t pitch = axis == 0 ? element : pitches[axis - 1];
      demand(sizes[axis] >= 1 && sizes[axis] <= 1ULL << 32, "axis {} has size {}", axis,
             sizes[axis]);
      demand(axis == 0 || (pitch % 16 == 0 && pitch < 1ULL << 40), "axis {} has pitch {}", axis,
             pitch);
      demand(box[axis] >= 1 && box[axis] <= 256, "axis {} has a box of {}", axis, box[axis]);
      demand(steps[axis] >= 1 && steps[axis] <= 8, "axis {} has step {}", axis, steps[axis]);
      extent += (sizes[axis] - 1) * pitch;
      box_bytes *= box[axis];
    }
    const std::size_t row_bytes = box[0] * element;
    demand(row_bytes % 16 == 0, "the box's rows have {} bytes, no multiple of 16", row_bytes);
    demand(swizzle == CU_TENSOR_MAP_SWIZZLE_NONE || row_bytes <= std::size_t{16} << swizzle,
           "the box's rows of {} bytes are wider than the swizzle", row_bytes);
    demand(box_bytes <= static_cast<std::size_t>(model.shared_bytes),
           "a box of {} bytes is larger than shared memory", box_bytes);
    locate(address, extent, "a tensor map");

    // A launch finds these among its parameters, and checks them as it does any pointer.
    *map = {.opaque = {address, address + extent - 1}};
  });
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank,
                                 void* base, const cuuint64_t* sizes, const cuuint64_t* pitches,
                                 const int* lower, const int* upper, cuuint32_t channels,
                                 cuuint32_t pixels, const cuuint32_t* steps,
                                 CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  const CUresult result = call(__func__, [&] {
    demand(rank == 4, "the double takes patches of rank 4, not {}", rank);
    for (int axis = 0; axis < 2; ++axis) {
      for (const int corner : {lower[axis], upper[axis]}) {
        demand(corner >= -128 && corner <= 127, "axis {} has a corner at {}", axis + 1, corner);
      }
      demand(static_cast<long long>(sizes[axis + 1]) + upper[axis] > lower[axis],
             "axis {} has no windows", axis + 1);
    }
  });
  if (result != CUDA_SUCCESS) return result;
  const cuuint32_t box[] = {channels, pixels, 1, 1};
  return cuTensorMapEncodeTiled(map, type, rank, base, sizes, pitches, box, steps, interleave,
                                swizzle, promotion, fill);
}
