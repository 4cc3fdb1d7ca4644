// Every member is registered with the C++ module, which is what runs, trains and saves it.
//
// A module that Python defines also keeps its members in its __dict__, and C++ refers to those
// children weakly, so that the collector sees any cycle. A built-in module may outlive its Python
// object, so it owns its children, and they are found by name.
//
// An attribute that is assigned again is registered last. That must not change, since an
// optimizer's saved state finds its parameters by their positions in `parameters()`.
#include "members.hpp"

#include <fmt/core.h>
#include <nanobind/stl/shared_ptr.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <string_view>

#include "callback.hpp"
#include "layers.hpp"

namespace tenslet::python {
namespace {

using nn::Module;

/// Options that PyTorch's layers have under these names, and ours do not.
constexpr auto foreign_options =
    std::to_array<std::string_view>({"activation",         "add_zero_attn",  "affine",
                                     "batch_first",        "d_model",        "elementwise_affine",
                                     "embed_dim",          "embedding_dim",  "gelu",
                                     "head_dim",           "inplace",        "layer_norm_eps",
                                     "max_norm",           "nhead",          "norm_type",
                                     "normalized_shape",   "num_embeddings", "num_heads",
                                     "output_padding",     "padding_idx",    "padding_mode",
                                     "scale_grad_by_freq", "sparse",         "track_running_stats",
                                     "transposed"});

/// In a __dict__: the Python objects of built-in children, kept so that their attributes last.
constexpr const char* kept_children = "_children";

bool is_owned_by_python(nb::handle self) { return nb::inst_state(self).second; }

bool is_defined_in_python(nb::handle self) {
  const std::type_info& type = typeid(module_of(self));
  return nb::inst_python_derived(self) ||
         (is_owned_by_python(self) && (type == typeid(Module) || type == typeid(nn::ModuleList)));
}

Tensor find_tensor(const Module& module, const std::string& name) {
  Tensor parameter = module.find_parameter(name);
  if (parameter.defined()) return parameter;
  return module.find_buffer(name);
}

/// Only those that differ from their defaults, so that a child need not take the others.
nb::dict keywords_of(const AttentionOptions& options) {
  nb::dict keywords;
  if (options.mask) keywords["mask"] = nb::cast(*options.mask);
  if (options.causal != Causal::none) {
    keywords["causal"] = options.causal == Causal::top_left ? "top_left" : "bottom_right";
  }
  if (options.scale) keywords["scale"] = *options.scale;
  if (options.dropout != 0) keywords["dropout"] = options.dropout;
  return keywords;
}

/// A step that a model compiles for itself depends on this if it runs a Python child. It advances
/// when a guard of such a child fails.
const Watched<std::uint64_t>& children_revision() {
  static const Watched<std::uint64_t> revision(0);
  return revision;
}

/// Lives while a task such as `embed` runs on this thread. It checks the children's guards first.
class TaskScope {
 public:
  TaskScope() {
    if (has_guards) nb::module_::import_("tenslet._steps").attr("check_children")();
    ++depth;
  }
  TaskScope(const TaskScope&) = delete;
  TaskScope& operator=(const TaskScope&) = delete;
  ~TaskScope() { --depth; }

  /// What to call in a child's place. Within a task, that records the child's guards.
  static nb::object caller_of(nb::handle child) {
    if (depth == 0) return nb::borrow(child);
    has_guards = true;
    children_revision().get();
    return nb::module_::import_("tenslet._steps").attr("guarded")(child);
  }

 private:
  static inline thread_local int depth = 0;
  static inline bool has_guards = false;
};

Tensor call_child(nb::handle child, const Tensor& x, const std::any& context) {
  const nb::object caller = TaskScope::caller_of(child);
  const auto* options = std::any_cast<AttentionOptions>(&context);
  const nb::dict keywords = options != nullptr ? keywords_of(*options) : nb::dict();
  const nb::tuple arguments = options != nullptr || !context.has_value()
                                  ? nb::make_tuple(x)
                                  : nb::make_tuple(x, Context{context});
  const nb::object result = call_back(caller, arguments, keywords);
  if (nb::isinstance<Tensor>(result)) return nb::cast<Tensor>(result);
  throw ArgumentError(fmt::format("a built-in module needs a tensor from its child {}, but got {}",
                                  nb::inst_name(child).c_str(), nb::inst_name(result).c_str()));
}

void own_child(Module& parent, const std::string& name, nb::handle child) {
  const std::shared_ptr<PyObject> held = share(child);
  parent.replace_module(name, std::shared_ptr<Module>(held, &module_of(child)),
                        [held](const Tensor& x, const std::any& context) {
                          const Locked locked;
                          return call_child(held.get(), x, context);
                        });
}

/// A C++ handle to a child that does not keep its Python object alive, unless C++ made the child.
std::shared_ptr<Module> handle_of(nb::handle child) {
  Module& module = module_of(child);
  if (!is_owned_by_python(child)) return {share(child), &module};
  if (const auto* list = dynamic_cast<const nn::ModuleList*>(&module)) {
    return std::make_shared<nn::ModuleList>(*list);
  }
  return std::make_shared<Module>(module);
}

void refer_to_child(Module& parent, const std::string& name, nb::handle child) {
  const std::shared_ptr<PyObject> weak = share(nb::weakref(child));
  parent.replace_module(name, handle_of(child), [weak](const Tensor& x, const std::any& context) {
    const Locked locked;
    return call_child(nb::handle(weak.get())(), x, context);
  });
}

/// A module that is wrapped, as by `compile`, needs to be in the tree under a name of its own.
void require_in_tree(const Module& owner, const std::string& name, const Module& wrapped) {
  std::set<const void*> registered;
  for (const auto& [key, tensor] : owner.state_dict()) registered.insert(&tensor.state());
  for (const auto& [key, tensor] : wrapped.state_dict()) {
    if (registered.contains(&tensor.state())) continue;
    throw ArgumentError(
        fmt::format("'{}' wraps a module that would not be trained, moved or saved; first assign "
                    "the module itself to another attribute",
                    name));
  }
}

/// Modules in a plain container would silently be left out of training, moving and saving.
void require_no_hidden_modules(const Module& owner, const std::string& name, nb::handle value) {
  std::vector<nb::object> containers;
  std::set<const PyObject*> seen;
  const auto examine = [&](nb::handle item) {
    if (nb::isinstance<Module>(item)) {
      throw ArgumentError(
          fmt::format("'{}' holds modules, which a plain container does not register; use "
                      "nn.ModuleList or nn.ModuleDict",
                      name));
    }
    if (nb::isinstance<nb::dict>(item) || nb::isinstance<nb::list>(item) ||
        nb::isinstance<nb::tuple>(item)) {
      if (seen.insert(item.ptr()).second) containers.push_back(nb::borrow(item));
    } else if (PyCallable_Check(item.ptr()) != 0) {
      const nb::object wrapped = nb::getattr(item, "__wrapped__", nb::none());
      if (nb::isinstance<Module>(wrapped)) require_in_tree(owner, name, module_of(wrapped));
    }
  };
  examine(value);
  while (!containers.empty()) {
    nb::object elements = std::move(containers.back());
    containers.pop_back();
    if (nb::isinstance<nb::dict>(elements)) elements = elements.attr("values")();
    for (const nb::handle element : elements) examine(element);
  }
}

/// The attributes that `add_buffer` made, and whether each is persistent. A tensor assigned to one
/// of them is a buffer again.
constexpr const char* buffer_names = "_buffer_names";

/// Nothing unless the attribute is a buffer.
std::optional<bool> persistence_of(nb::handle self, const nb::str& key) {
  const nb::object names = nb::inst_dict(self).get(buffer_names, nb::dict());
  return nb::cast<std::optional<bool>>(names.attr("get")(key));
}

void register_member(Module& module, const std::string& name, nb::handle value,
                     std::optional<bool> persistence) {
  if (!value.is_valid() || (name.starts_with('_') && !persistence)) return;
  if (nb::isinstance<Tensor>(value) && persistence) {
    module.add_buffer(name, nb::cast<const Tensor&>(value), *persistence);
  } else if (nb::isinstance<Tensor>(value)) {
    module.add_parameter(name, nb::cast<const Tensor&>(value));
  } else if (nb::isinstance<Module>(value)) {
    refer_to_child(module, name, value);
  } else {
    require_no_hidden_modules(module, name, value);
  }
}

bool is_same_tensor(nb::handle a, const Tensor& b) {
  return a.is_valid() && nb::isinstance<Tensor>(a) && b.defined() &&
         &nb::cast<const Tensor&>(a).state() == &b.state();
}

void set_plainly(nb::handle self, const nb::str& key, nb::handle value) {
  if (PyObject_GenericSetAttr(self.ptr(), key.ptr(), value.ptr()) != 0) throw nb::python_error();
}

/// In the __dict__ of a built-in module: the members that it did not come with.
constexpr const char* added_names = "_added_names";

/// Calls `put`, which replaces a member in its place. Only the module's own members stay there.
template <class Put>
void put_built_in_member(nb::handle self, const nb::str& key, bool is_new, const Put& put) {
  const nb::dict attributes = nb::inst_dict(self);
  put();
  if (is_new) {
    attributes.attr("setdefault")(added_names, nb::set()).attr("add")(key);
  } else if (nb::cast<nb::set>(attributes.get(added_names, nb::set())).contains(key)) {
    module_of(self).remove(key.c_str());
    put();
  }
}

/// For a member that only the C++ module holds.
void set_built_in_member(nb::handle self, const nb::str& key, nb::handle value) {
  Module& module = module_of(self);
  const std::string name = key.c_str();
  const std::shared_ptr<Module> child = module.find_module(name);
  const Tensor tensor = find_tensor(module, name);
  const nb::dict attributes = nb::inst_dict(self);
  if (!value.is_valid() || value.is_none()) {
    module.remove(name);
  } else if (nb::isinstance<Module>(value) && !tensor.defined()) {
    if (child.get() == &module_of(value)) return;
    put_built_in_member(self, key, !child, [&] { own_child(module, name, value); });
  } else if (nb::isinstance<Tensor>(value) && !child) {
    // `layer.weight += 1` ends by assigning the weight to itself.
    if (is_same_tensor(value, tensor)) return;
    put_built_in_member(self, key, !tensor.defined(),
                        [&] { module.replace_tensor(name, nb::cast<const Tensor&>(value)); });
  } else {
    throw ArgumentError(fmt::format("'{}' of {} takes a {} or None, but got {}", name,
                                    nb::inst_name(self).c_str(), child ? "Module" : "Tensor",
                                    nb::inst_name(value).c_str()));
  }
  attributes.attr("pop")(key, nb::none());
  attributes.get(kept_children, nb::dict()).attr("pop")(key, nb::none());
  if (value.is_valid() && value.is_none()) attributes[key] = value;
}

/// A built-in layer would never read these. A number is taken for an option, whatever its name.
void require_effect(nb::handle self, const std::string& name, nb::handle value) {
  const bool is_bypassed = name == "forward" && !is_owned_by_python(self);
  if (is_bypassed) {
    throw ArgumentError(
        "'forward' of a built-in module's child cannot be assigned, since its parent would not "
        "call it; replace the child with a Module that wraps it");
  }
  if (is_defined_in_python(self) || name.starts_with('_') || !value.is_valid()) return;
  const bool is_number = !nb::isinstance<Tensor>(value) && PyNumber_Check(value.ptr()) != 0;
  const bool is_option =
      is_number || name.ends_with("dropout") || std::ranges::count(foreign_options, name) != 0;
  if (!is_option || module_of(self).find_module(name) != nullptr) return;
  throw ArgumentError(
      fmt::format("{} has no option '{}' that can be set; to keep a value of your own on it, start "
                  "the name with an underscore",
                  nb::inst_name(self).c_str(), name));
}

}  // namespace

Module& module_of(nb::handle self) {
  if (!nb::inst_ready(self)) {
    const std::string message =
        fmt::format("{}.__init__ must call super().__init__() first", nb::inst_name(self).c_str());
    throw nb::attribute_error(message.c_str());
  }
  return nb::cast<Module&>(self);
}

std::vector<std::string> member_names_of(nb::handle self) {
  std::vector<std::string> names = module_of(self).member_names();
  // A key of a __dict__ keeps its place when it is assigned again. Built-in members come first.
  std::map<std::string, std::size_t> places;
  for (const auto [key, value] : nb::dict(nb::inst_dict(self))) {
    places.emplace(nb::str(key).c_str(), places.size() + 1);
  }
  std::ranges::stable_sort(names, {}, [&](const std::string& name) { return places[name]; });
  return names;
}

nb::object get_member(nb::handle self, const std::string& name) {
  const Module& module = module_of(self);
  if (const std::shared_ptr<Module> child = module.find_module(name)) {
    nb::object found = nb::cast(child);
    nb::inst_dict(self).attr("setdefault")(kept_children, nb::dict())[name.c_str()] = found;
    return found;
  }
  if (const Tensor tensor = find_tensor(module, name); tensor.defined()) return nb::cast(tensor);
  const auto is_beneath = [&](const std::string& other) { return other.starts_with(name + "."); };
  if (std::ranges::any_of(module.member_names(), is_beneath)) {
    return nb::module_::import_("tenslet.nn").attr("_Prefix")(self, name + ".");
  }
  const std::string message =
      fmt::format("'{}' object has no attribute '{}'", nb::inst_name(self).c_str(), name);
  throw nb::attribute_error(message.c_str());
}

void set_attribute(nb::handle self, const nb::str& key, nb::handle value) {
  Module& module = module_of(self);
  const std::string name = key.c_str();
  if (nb::hasattr(nb::getattr(self.type(), key, nb::none()), "__set__")) {
    return set_plainly(self, key, value);
  }
  require_effect(self, name, value);

  const nb::object previous = nb::inst_dict(self).get(key, nb::handle());
  const Tensor tensor = find_tensor(module, name);
  const bool is_registered = tensor.defined() || module.find_module(name) != nullptr;
  const bool is_member = value.is_valid() && !name.starts_with('_') &&
                         (nb::isinstance<Module>(value) || nb::isinstance<Tensor>(value));
  const std::optional<bool> persistence = persistence_of(self, key);
  if (is_registered ? !previous.is_valid()
                    : is_member && !persistence && !is_defined_in_python(self)) {
    return set_built_in_member(self, key, value);
  }
  if (previous.is_valid() && (previous.is(value) || is_same_tensor(value, tensor))) return;

  module.remove(name);
  try {
    register_member(module, name, value, persistence);
    set_plainly(self, key, value);
  } catch (...) {
    module.remove(name);
    register_member(module, name, previous, persistence);
    throw;
  }
  if (persistence && !value.is_valid()) nb::inst_dict(self)[buffer_names].attr("pop")(key);
}

void register_buffer(nb::handle self, const nb::str& key, const std::optional<Tensor>& buffer,
                     bool persistent) {
  Module& module = module_of(self);
  const bool is_again = persistence_of(self, key).has_value();
  if (!is_again && !nb::getattr(self, key, nb::none()).is_none()) {
    throw ArgumentError(fmt::format("add_buffer: the name '{}' is taken", key.c_str()));
  }
  if (is_again) set_attribute(self, key, nb::none());
  if (buffer) module.add_buffer(key.c_str(), *buffer, persistent);
  const nb::dict members = nb::inst_dict(self);
  members.attr("setdefault")(buffer_names, nb::dict())[key] = persistent;
  members[key] = buffer;
}

nb::handle_t<Tensor> add_buffer(nb::handle self, const nb::str& key, nb::handle_t<Tensor> buffer,
                                bool persistent) {
  if (nb::hasattr(self, key)) {
    throw ArgumentError(fmt::format("add_buffer: the name '{}' is taken", key.c_str()));
  }
  register_buffer(self, key, nb::cast<const Tensor&>(buffer), persistent);
  nb::inst_dict(self)[key] = buffer;
  return buffer;
}

void adopt_child(Module& parent, const std::string& name, nb::handle child, bool is_in_dict) {
  (is_in_dict ? refer_to_child : own_child)(parent, name, child);
}

void bind_task_scope(nb::module_& nn) {
  nb::class_<TaskScope>(nn, "_TaskScope").def(nb::init<>());
  nn.def("_expire_steps", [] { children_revision().set(children_revision().get() + 1); });
}

}  // namespace tenslet::python
