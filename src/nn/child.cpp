// The references by which a module finds its members when it runs.
#include <cxxabi.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "base/check.hpp"
#include "nn/members.hpp"
#include "tensor/effect_recorder.hpp"

namespace tenslet::nn {
namespace {

std::string name_of(const std::shared_ptr<Slot>& slot) { return slot ? slot->name : ""; }

[[noreturn]] void fail_as_missing(std::string_view kind, const std::shared_ptr<Slot>& slot) {
  fail("a module needs its {} '{}', but has none of that name", kind, name_of(slot));
}

}  // namespace

std::string name_of(const std::type_info& type) {
  const std::unique_ptr<char, decltype(&std::free)> readable(
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), &std::free);
  return readable ? readable.get() : type.name();
}

const std::optional<Tensor>& Parameter::get() const {
  static const std::optional<Tensor> none;
  if (!slot_) return none;
  slot_->revision.watch();
  return slot_->tensor;
}

const Tensor& Parameter::operator*() const {
  const std::optional<Tensor>& tensor = get();
  if (!tensor) fail_as_missing("tensor", slot_);
  return *tensor;
}

Module* AnyChild::module() const {
  if (!slot_) return nullptr;
  slot_->revision.watch();
  return slot_->module.get();
}

void AnyChild::fail_as(const std::type_info& expected) const {
  const Module* found = module();
  if (found == nullptr) fail_as_missing("child", slot_);
  fail("a module needs its child '{}' to be a {}, but it is a {}", name_of(slot_),
       name_of(expected), name_of(typeid(*found)));
}

Tensor AnyChild::run(const Tensor& x, const std::any& context) const {
  if (module() == nullptr) fail_as_missing("child", slot_);
  if (const EffectRecorder* recorder = EffectRecorder::current())
    slot_->traced_by = recorder->number();
  const std::shared_ptr<const Forward> forward = slot_->forward;
  if (std::optional<Tensor> result = (*forward)(x, context)) return *std::move(result);
  fail("a module calls its child '{}' with a tensor{}, but it has no such operator()", slot_->name,
       context.has_value() ? " and a " + name_of(context.type()) : "");
}

std::size_t ModuleList::size() const {
  members_->revision.watch();
  std::size_t count = 0;
  for (const std::shared_ptr<Slot>& entry : members_->entries) {
    const char* end = entry->name.data() + entry->name.size();
    std::size_t position = 0;
    if (entry->module && std::from_chars(entry->name.data(), end, position).ptr == end) {
      count = std::max(count, position + 1);
    }
  }
  return count;
}

Child<> ModuleList::operator[](std::size_t position) const {
  const std::string name = std::to_string(position);
  if (!find_module(name)) fail("ModuleList: of {} positions, {} has no child", size(), position);
  return AnyChild(members_->slots.at(name));
}

std::vector<Child<>> ModuleList::items() const {
  const std::size_t count = size();
  std::vector<Child<>> children;
  children.reserve(members_->entries.size());
  for (std::size_t at = 0; at < count; ++at) children.push_back((*this)[at]);
  return children;
}

Tensor Sequential::operator()(const Tensor& x) const {
  Tensor result = x;
  for (const Child<>& layer : items()) result = layer(result);
  return result;
}

}  // namespace tenslet::nn
