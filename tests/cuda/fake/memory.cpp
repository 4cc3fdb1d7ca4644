// The double's allocations and copies.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "cuda/fake/machine.hpp"

namespace fake_cuda {

// Pages that are never written cost nothing, so a full-size model fits on a small machine.
Allocation::Allocation(std::size_t bytes, bool is_pinned) : pinned(is_pinned) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) throw Refusal{CUDA_ERROR_OUT_OF_MEMORY};
  memory = {static_cast<std::byte*>(pages), bytes};
  card = &current_card();
}

Allocation::~Allocation() { munmap(memory.data(), memory.size()); }

const std::pair<const CUdeviceptr, Allocation>* allocation_at(CUdeviceptr address) {
  auto found = machine().allocations.upper_bound(address);
  if (found == machine().allocations.begin()) return nullptr;
  --found;
  return address - found->first <= found->second.memory.size() ? &*found : nullptr;
}

std::byte* locate(CUdeviceptr address, std::size_t bytes, std::string_view user) {
  const auto* found = allocation_at(address);
  demand(found != nullptr, "{} uses {:#x}, which is freed or was never allocated", user, address);
  const auto& [start, allocation] = *found;
  const std::span<std::byte> rest = allocation.memory.subspan(address - start);
  demand(bytes <= rest.size(), "{} runs {} bytes past the end of an allocation of {}", user,
         bytes - rest.size(), allocation.memory.size());
  return rest.data();
}

}  // namespace fake_cuda

using namespace fake_cuda;

namespace {

/// The gap after each allocation, in which a pointer that has run off its end lands.
constexpr std::size_t guard_bytes = 16 << 20;

CUdeviceptr allocate(std::size_t bytes, bool pinned) {
  demand(bytes > 0, "an allocation cannot be empty");
  const CUdeviceptr address = machine().next_address;
  machine().allocations.try_emplace(address, bytes, pinned);
  machine().next_address += (bytes / guard_bytes + 2) * guard_bytes;
  return address;
}

/// The device's address for a place in pinned memory, or zero if the place is pageable.
CUdeviceptr mapped_address(const void* host) {
  for (const auto& [start, allocation] : machine().allocations) {
    const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(host) -
                                  reinterpret_cast<std::uintptr_t>(allocation.memory.data());
    if (allocation.pinned && offset < allocation.memory.size()) return start + offset;
  }
  return 0;
}

}  // namespace

CUresult cuMemAlloc(CUdeviceptr* address, std::size_t bytes) {
  return call(__func__, [&] {
    Card& card = current_card();
    if (bytes > static_cast<std::size_t>(card.model.memory_bytes - card.allocated_bytes)) {
      throw Refusal{CUDA_ERROR_OUT_OF_MEMORY};
    }
    *address = allocate(bytes, false);
    card.allocated_bytes += static_cast<std::int64_t>(bytes);
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return call(__func__, CallKind::bookkeeping, [&] {
    const auto found = machine().allocations.find(address);
    demand(found != machine().allocations.end() && found->second.card == &current_card(),
           "{:#x} is not a live allocation of this context", address);
    current_card().allocated_bytes -= std::ssize(found->second.memory);
    machine().allocations.erase(found);
  });
}

CUresult cuMemHostAlloc(void** host, std::size_t bytes, unsigned /*flags*/) {
  return call(__func__, [&] { *host = locate(allocate(bytes, true), bytes, "pinning"); });
}

CUresult cuMemFreeHost(void* host) {
  return call(__func__, CallKind::bookkeeping, [&] {
    demand(machine().allocations.erase(mapped_address(host)) == 1, "{} is not pinned", host);
  });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* host, unsigned flags) {
  return call(__func__, [&] {
    *address = mapped_address(host);
    demand(*address != 0 && flags == 0, "{} is not pinned, or the flags are not zero", host);
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, std::size_t bytes, CUstream handle) {
  return call(__func__, [&] {
    const std::shared_ptr<Stream> stream = resolve<Stream>(handle);
    std::byte* target = locate(to, bytes, "an upload");
    ++machine().activity.uploads;
    if (const CUdeviceptr pinned = mapped_address(from)) {
      stream->pending.emplace_back([=] {
        std::memcpy(locate(to, bytes, "an upload"), locate(pinned, bytes, "an upload"), bytes);
      });
      return;
    }
    // From pageable memory the real driver is allowed to wait, so the double does.
    ++machine().activity.waits;
    stream->drain();
    std::memcpy(target, from, bytes);
  });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, std::size_t bytes, CUstream handle) {
  return call(__func__, [&] {
    const std::shared_ptr<Stream> stream = resolve<Stream>(handle);
    locate(from, bytes, "a download");
    ++machine().activity.downloads;
    stream->pending.emplace_back(
        [=] { std::memcpy(to, locate(from, bytes, "a download"), bytes); });
    // The real driver returns from a copy into pageable memory only once it is done.
    if (mapped_address(to) == 0) stream->drain();
    report_crash();
  });
}
