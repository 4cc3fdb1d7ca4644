// ONNX models. tenslet/onnx.py loads this at its first use.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>

#include <tenslet/deepcopy.hpp>
#include <tenslet/onnx.hpp>

#include "binding.hpp"

namespace tenslet::python {
namespace {

using onnx::Model;
using onnx::ValueInfo;

/// An array of the declared dtype keeps it, where `tenslet.tensor` would narrow it. One of other
/// integers is converted here, where a value that does not fit is an error.
Tensor as_input(const Model& model, const std::string& name, const nb::object& value) {
  if (nb::isinstance<Tensor>(value)) return nb::cast<Tensor>(value);
  std::string given = nb::str(nb::getattr(value, "dtype", nb::none())).c_str();
  given.erase(0, given.rfind('.') + 1);
  const bool has_integers = given.starts_with("int") || given.starts_with("uint");
  std::optional<DType> dtype;
  for (const ValueInfo& info : model.inputs()) {
    const bool is_same_kind =
        is_integer(info.dtype) ? has_integers : given == to_string(info.dtype);
    if (info.name == name && is_same_kind) dtype = info.dtype;
  }
  return nb::cast<Tensor>(
      nb::module_::import_("tenslet").attr("tensor")(value, dtype, model.device()));
}

NamedTensors forward(const Model& self, const std::map<std::string, nb::object>& inputs) {
  NamedTensors tensors;
  for (const auto& [name, value] : inputs) tensors[name] = as_input(self, name, value);
  const Unlocked unlocked;
  return self(tensors);
}

Model load(const std::filesystem::path& path, std::optional<DType> dtype, Device device) {
  return onnx::load(path, {.dtype = dtype, .device = device});
}

std::map<std::string, std::vector<std::string>> operators() {
  std::map<std::string, std::vector<std::string>> table;
  for (const onnx::OperatorInfo& info : onnx::operators()) table[info.name] = info.attributes;
  return table;
}

void bind_onnx(nb::module_& module) {
  nb::class_<ValueInfo>(module, "ValueInfo", "An input or an output, as the file declares it.")
      .def_ro("name", &ValueInfo::name)
      .def_ro("dtype", &ValueInfo::dtype)
      .def_ro("shape", &ValueInfo::shape, "Sizes, and the names of dynamic axes. None if unknown.")
      .def("__repr__", [](const ValueInfo& self) { return "<" + to_string(self) + ">"; });

  nb::class_<Model, nn::Module>(module, "Model",
                                "An ONNX graph, whose float weights are its parameters.")
      .def_prop_ro("inputs", &Model::inputs, nb::rv_policy::copy)
      .def_prop_ro("outputs", &Model::outputs, nb::rv_policy::copy)
      .def(
          "__deepcopy__", [](const Model& self, nb::handle) { return nn::deepcopy(self); },
          "memo"_a)
      .def("forward", &forward, "inputs"_a,
           "Takes a dict of tensors or arrays by their names, and gives a dict of tensors.");

  def(module, "load", &load, "path"_a, "dtype"_a = nb::none(), "device"_a = nb::none(),
      "Loads an .onnx file, in evaluation mode. With a `dtype` its weights are cast to that.\n\n"
      "An UnsupportedError lists every operator and attribute that cannot run.");
  module.def("operators", &operators, "The supported operators, each with its attributes.");
}

}  // namespace
}  // namespace tenslet::python

NB_MODULE(_onnx, module) {
  nanobind::module_::import_("tenslet._core");
  tenslet::python::bind_onnx(module);
}
