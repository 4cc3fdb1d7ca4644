// The double's errors, devices and contexts.
#include <algorithm>
#include <cstring>

#include "cuda/fake/machine.hpp"

using namespace fake_cuda;

namespace {

struct ErrorText {
  CUresult result;
  const char* name;
  const char* meaning;
};

constexpr std::array<ErrorText, 7> error_texts{{
    {CUDA_ERROR_INVALID_VALUE, "CUDA_ERROR_INVALID_VALUE", "invalid argument"},
    {CUDA_ERROR_OUT_OF_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    {CUDA_ERROR_NO_DEVICE, "CUDA_ERROR_NO_DEVICE", "no device"},
    {CUDA_ERROR_ILLEGAL_ADDRESS, "CUDA_ERROR_ILLEGAL_ADDRESS", "illegal memory access"},
    {CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", "driver mismatch"},
    {CUDA_ERROR_NOT_READY, "CUDA_ERROR_NOT_READY", "not ready"},
    {CUDA_ERROR_UNKNOWN, "CUDA_ERROR_UNKNOWN", "unknown error"},
}};

CUresult look_up(CUresult result, const char* ErrorText::*part, const char** text) {
  const auto* found = std::ranges::find(error_texts, result, &ErrorText::result);
  *text = found != error_texts.end() ? found->*part : nullptr;
  return *text != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

Card& card_of(CUdevice device) {
  demand(machine().initialised, "cuInit has not been called");
  demand(static_cast<std::size_t>(device) < machine().cards.size(), "no device is {}", device);
  return machine().cards[device];
}

int attribute_of(const Model& model, CUdevice_attribute attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return model.architecture / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return model.architecture % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return model.multiprocessors;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return model.shared_bytes;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
      return model.l2_bytes;
    default:
      violate(fmt::format("the double does not know attribute {}", static_cast<int>(attribute)));
  }
}

void end_context(Card& card) {
  const std::size_t objects = std::erase_if(
      machine().objects, [&](const auto& entry) { return entry.second->card == &card; });
  const std::size_t allocations = std::erase_if(
      machine().allocations, [&](const auto& entry) { return entry.second.card == &card; });
  card = {.model = card.model};
  demand(objects + allocations == 0, "{} handles and {} allocations leaked", objects, allocations);
}

}  // namespace

CUresult cuGetErrorName(CUresult result, const char** text) {
  return look_up(result, &ErrorText::name, text);
}

CUresult cuGetErrorString(CUresult result, const char** text) {
  return look_up(result, &ErrorText::meaning, text);
}

CUresult cuDriverGetVersion(int* version) {
  return call(__func__, CallKind::global, [&] { *version = machine().driver_version; });
}

CUresult cuInit(unsigned flags) {
  return call(__func__, CallKind::global, [&] {
    demand(flags == 0, "the flags must be zero");
    if (machine().cards.empty()) throw Refusal{CUDA_ERROR_NO_DEVICE};
    machine().initialised = true;
  });
}

CUresult cuDeviceGetCount(int* count) {
  return call(__func__, CallKind::global, [&] {
    demand(machine().initialised, "cuInit has not been called");
    *count = static_cast<int>(machine().cards.size());
  });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return call(__func__, CallKind::global, [&] {
    card_of(ordinal);
    *device = ordinal;
  });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return call(__func__, CallKind::global,
              [&] { std::strncpy(name, card_of(device).model.name, length); });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return call(__func__, CallKind::global,
              [&] { *value = attribute_of(card_of(device).model, attribute); });
}

CUresult cuDeviceTotalMem(std::size_t* bytes, CUdevice device) {
  return call(__func__, CallKind::global, [&] { *bytes = card_of(device).model.memory_bytes; });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return call(__func__, CallKind::global, [&] {
    Card& card = card_of(device);
    ++card.retains;
    *context = reinterpret_cast<CUcontext>(&card);
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return call(__func__, CallKind::bookkeeping, [&] {
    Card& card = card_of(device);
    demand(card.retains > 0, "the context is not retained");
    if (--card.retains == 0) end_context(card);
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return call(__func__, CallKind::bookkeeping, [&] {
    ContextStack& stack = context_stack();
    demand(context != nullptr, "the context is null");
    demand(stack.depth < stack.cards.size(), "contexts are pushed and not popped");
    stack.cards[stack.depth++] = reinterpret_cast<Card*>(context);
  });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return call(__func__, CallKind::bookkeeping, [&] {
    *context = reinterpret_cast<CUcontext>(&current_card());
    --context_stack().depth;
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return call(__func__, CallKind::bookkeeping, [&] {
    *context = context_stack().depth > 0 ? reinterpret_cast<CUcontext>(&current_card()) : nullptr;
  });
}
