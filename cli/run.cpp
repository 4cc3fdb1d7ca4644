#include "run.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <memory>
#include <set>
#include <string>

#include <tenslet/numerics.hpp>
#include <tenslet/onnx.hpp>
#include <tenslet/profile.hpp>
#include <tenslet/stream.hpp>

#include "files.hpp"
#include "npy.hpp"
#include "terminal.hpp"

namespace tenslet::cli {
namespace {

using Json = nlohmann::ordered_json;
using Infos = std::vector<onnx::ValueInfo>;

struct Arguments {
  std::vector<std::string> models;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  bool describe = false;
  bool profile = false;
};

/// A safetensors file, or an .npy file and the name of its one tensor.
struct TensorFile {
  std::filesystem::path path;
  std::optional<std::string> name{};
};

bool has_extension(std::string path, std::string_view extension) {
  for (char& letter : path)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return path.ends_with(extension);
}

/// Reads "FILE.safetensors", "NAME=FILE.npy", or "FILE.npy" where the name is clear.
TensorFile tensor_file(const std::string& argument, const Infos& infos) {
  if (has_extension(argument, ".safetensors")) return {argument};
  if (!has_extension(argument, ".npy")) {
    throw UsageError(fmt::format("run takes .safetensors and .npy files, but got '{}'", argument));
  }
  std::vector<std::string> names;
  for (const onnx::ValueInfo& info : infos) {
    if (argument.starts_with(info.name + "="))
      return {argument.substr(info.name.size() + 1), info.name};
    names.push_back(info.name);
  }
  const std::string stem = std::filesystem::path(argument).stem().string();
  if (std::ranges::count(names, stem) > 0) return {argument, stem};
  if (names.size() == 1) return {argument, names[0]};
  throw UsageError(fmt::format("write NAME=FILE.npy in place of '{}', with one of: {}", argument,
                               fmt::join(names, ", ")));
}

/// NumPy's integers are int64 by default, and the model's cast to narrower ones would wrap.
void check_range(const Tensor& x, const onnx::ValueInfo& info) {
  if (!is_integer(x.dtype()) || !is_integer(info.dtype)) return;
  if (equal(x.to(info.dtype).to(int64), x.to(int64))) return;
  throw ArgumentError(fmt::format("the input {} has a value that {} cannot hold", info.name,
                                  to_string(info.dtype)));
}

NamedTensors read_inputs(const std::vector<std::string>& arguments, const onnx::Model& model) {
  NamedTensors inputs;
  for (const std::string& argument : arguments) {
    const TensorFile file = tensor_file(argument, model.inputs());
    NamedTensors more = file.name ? NamedTensors{{*file.name, read_npy(file.path, model.device())}}
                                  : load(file.path, model.device());
    inputs.merge(more);
    if (!more.empty())
      throw UsageError(fmt::format("the input {} is given twice", more.begin()->first));
  }
  for (const onnx::ValueInfo& info : model.inputs()) {
    if (inputs.contains(info.name)) check_range(inputs.at(info.name), info);
  }
  return inputs;
}

void write_outputs(const std::vector<TensorFile>& files, const NamedTensors& outputs) {
  TensorInfos infos;
  for (const auto& [name, x] : outputs) infos[name] = {x.dtype(), x.shape()};
  FileTransaction transaction;
  for (const TensorFile& file : files) {
    if (file.name) {
      transaction.write(file.path, npy_bytes(outputs.at(*file.name)));
    } else {
      transaction.save(file.path, infos, [&](const std::string& name) { return outputs.at(name); });
    }
  }
  transaction.commit();
}

/// Prints a list under a heading, or with --json adds it to `report`.
void list(const std::string& heading, const Infos& infos, Json* report) {
  if (report == nullptr) {
    fmt::print("{}\n", heading);
    for (const onnx::ValueInfo& info : infos) fmt::print("  {}\n", printable(to_string(info)));
    return;
  }
  Json& entries = (*report)[heading] = Json::array();
  for (const onnx::ValueInfo& info : infos) {
    Json shape = info.shape ? Json::array() : Json();
    for (const onnx::Dimension& axis : info.shape.value_or(std::vector<onnx::Dimension>())) {
      std::visit([&](const auto& size) { shape.push_back(size); }, axis);
    }
    entries.push_back({{"name", info.name}, {"dtype", to_string(info.dtype)}, {"shape", shape}});
  }
}

void describe_model(const onnx::Model& model, Json* report) {
  list("inputs", model.inputs(), report);
  list("outputs", model.outputs(), report);
  std::int64_t count = 0;
  for (const Tensor& parameter : model.parameters()) count += parameter.numel();
  if (report == nullptr) return fmt::print("{} parameters\n", count);
  (*report)["parameters"] = count;
}

void report_profile(const Profile& result, Json* report) {
  if (report == nullptr) return fmt::print("\n{}", result.report());
  (*report)["seconds"] = result.seconds;
  Json& kernels = (*report)["kernels"] = Json::array();
  for (const KernelProfile& kernel : result.kernels) {
    kernels.push_back({{"name", kernel.name},
                       {"kind", kernel.kind},
                       {"shapes", kernel.shapes},
                       {"seconds", kernel.seconds}});
  }
}

void run_model(const Arguments& arguments, const onnx::Model& model, Json* report) {
  std::vector<TensorFile> files;
  std::set<std::filesystem::path> targets;
  for (const std::string& argument : arguments.outputs) {
    check_writable(files.emplace_back(tensor_file(argument, model.outputs())).path);
    if (!targets.insert(weakly_canonical(absolute(files.back().path))).second) {
      throw UsageError(fmt::format("--out names {} twice", files.back().path.string()));
    }
  }
  const NamedTensors inputs = read_inputs(arguments.inputs, model);
  const NoGradScope no_grad;
  const NamedTensors outputs = model(inputs);
  // It reports an index that was out of range, even if nothing is to be written.
  synchronize(model.device());
  write_outputs(files, outputs);
  Infos infos = model.outputs();
  for (onnx::ValueInfo& info : infos) {
    const Shape& shape = outputs.at(info.name).shape();
    info.shape.emplace(shape.begin(), shape.end());
  }
  list("outputs", infos, report);
  if (arguments.profile) report_profile(profile([&] { model(inputs); }), report);
}

int run(const Arguments& arguments, const SharedOptions& shared) {
  if (arguments.models.size() != 1) throw UsageError("run needs one MODEL.onnx");
  if (arguments.describe &&
      (arguments.profile || !arguments.inputs.empty() || !arguments.outputs.empty())) {
    throw UsageError("--describe runs nothing, so it takes no --input, --out or --profile");
  }
  onnx::LoadOptions options{.device = shared.device()};
  if (!shared.dtype_name.empty()) options.dtype = shared.dtype();
  const onnx::Model model(arguments.models[0], options);
  Json report;
  if (arguments.describe) {
    describe_model(model, shared.json ? &report : nullptr);
  } else {
    run_model(arguments, model, shared.json ? &report : nullptr);
  }
  if (shared.json) fmt::print("{}\n", report.dump(-1, ' ', false, Json::error_handler_t::replace));
  return exit_success;
}

constexpr const char* epilog = R"(Examples:
  tenslet run model.onnx --describe
  tenslet run model.onnx --input in.safetensors --out out.safetensors
  tenslet run model.onnx --input pixels=cat.npy --out logits=logits.npy --dtype f16 --profile

A safetensors file holds tensors under the model's names. An .npy file needs no NAME= if it is
named after its tensor, or if the model has only one.
--json prints {"outputs": [{"name", "dtype", "shape"}]}. --describe adds "inputs" and "parameters",
and --profile adds "seconds" and "kernels".)";

}  // namespace

Command run_command() {
  const auto arguments = std::make_shared<Arguments>();
  return {
      .name = "run",
      .summary = "Run an ONNX model on tensors from files",
      .epilog = epilog,
      .options =
          {
              {"model", "MODEL.onnx", "The model", &arguments->models},
              {"-i,--input", "[NAME=]FILE", "A .safetensors or .npy file to read; may be repeated",
               &arguments->inputs},
              {"-o,--out", "[NAME=]FILE", "A .safetensors or .npy file to write; may be repeated",
               &arguments->outputs},
              {"--describe", "", "List the model's inputs and outputs, and run nothing",
               &arguments->describe},
              {"--profile", "", "Also time each kernel", &arguments->profile},
          },
      .run = [arguments](const SharedOptions& shared) { return run(*arguments, shared); },
  };
}

}  // namespace tenslet::cli
