#include "backends/cuda/fault_record.hpp"

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <new>

#include "ir/indexer.hpp"

namespace tenslet::cuda {
namespace {

/// The host's view of the struct in kernels/common.cuh.
struct IndexFault {
  std::atomic<std::int64_t> index = 0;
  std::atomic<std::int64_t> size = 0;
  std::atomic<std::uint32_t> indexer = 0;
};
static_assert(sizeof(IndexFault) == 3 * sizeof(std::int64_t));

class FaultRecord final : public runtime::FaultRecord {
 public:
  explicit FaultRecord(const std::shared_ptr<const Context>& context) : memory_(context) {
    const Current driver(*context);
    driver->allocate_pinned(memory_.receive(), sizeof(IndexFault), CU_MEMHOSTALLOC_DEVICEMAP);
    new (memory_.get()) IndexFault;
    CUdeviceptr on_device = 0;
    driver->map_pinned(&on_device, memory_.get(), 0);
    address = {on_device};
    words = sizeof(IndexFault) / sizeof(std::uint32_t);
    // The low word of the size.
    flag = {on_device, offsetof(IndexFault, size)};
  }

  void report() const override {
    if (fault().size == 0) return;
    ir::refuse_index(static_cast<ir::Indexer>(fault().indexer.load()), fault().index, fault().size);
  }

  void clear() override { fault().size = 0; }

 private:
  IndexFault& fault() const { return *static_cast<IndexFault*>(memory_.get()); }

  PinnedMemory memory_;
};

}  // namespace

std::unique_ptr<runtime::FaultRecord> make_fault_record(
    const std::shared_ptr<const Context>& context) {
  return std::make_unique<FaultRecord>(context);
}

}  // namespace tenslet::cuda
