#include "distributed.hpp"

#include <nanobind/stl/map.h>

#include <tenslet/distributed.hpp>

namespace tenslet::python {

using distributed::DataParallel;
using distributed::Group;
using distributed::ReduceOp;

template <>
inline constexpr char words<ReduceOp>[] = "'sum', 'mean', 'max', 'min'";

namespace {

void bind_group(nb::module_& module) {
  nb::class_<Group> group(
      module, "Group",
      "The processes of a job. Every rank makes the same calls, in the same order, on tensors of\n"
      "the same shapes and dtypes. They work inside `compile`, and give no gradients.");
  group.def_prop_ro("rank", &Group::rank, "From 0 to `size - 1`.")
      .def_prop_ro("size", &Group::size)
      .def_prop_ro("local_rank", &Group::local_rank, "The rank among this machine's processes.")
      .def_prop_ro("device", &Group::device);
  def(group, "all_reduce", &Group::all_reduce,
      "Replaces x with its reduction over the ranks, and returns it.", "x"_a, "op"_a = "sum");
  def(group, "reduce_scatter", &Group::reduce_scatter,
      "Reduces x [size * n, ...] over the ranks, and returns this rank's part [n, ...].", "x"_a,
      "op"_a = "sum");
  def(group, "all_gather", &Group::all_gather,
      "Joins each rank's x [n, ...] into [size * n, ...]. Scalars give [size].", "x"_a);
  def(
      group, "broadcast",
      [](const Group& self, const Tensor& x, int root) { return self.broadcast(x, root); },
      "Replaces x with the x of rank `root`, and returns it.", "x"_a, "root"_a = 0);
  def(
      group, "broadcast",
      [](const Group& self, const Tensors& tensors, int root) { self.broadcast(tensors, root); },
      "The same for many tensors, of which small ones travel together.", "tensors"_a, "root"_a = 0);
  def(group, "barrier", &Group::barrier,
      "Waits until every rank has called it and has finished its work so far.");
}

}  // namespace

void bind_distributed(nb::module_& module) {
  bind_group(module);
  def(
      module, "init",
      [](const std::optional<std::string>& device, std::optional<double> timeout) {
        return distributed::init({device ? std::optional<Device>(*device) : std::nullopt, timeout});
      },
      "device"_a.none(), "timeout"_a.none());
  module.attr("bucket_bytes") = distributed::DataParallelOptions().bucket_bytes;

  nb::class_<DataParallel> parallel(module, "DataParallel");
  def_init(
      parallel,
      +[](const Group& group, const Tensors& parameters, ReduceOp op, std::int64_t bucket_bytes) {
        return DataParallel(group, parameters, {op, bucket_bytes});
      });
  def(parallel, "backward", &DataParallel::backward);
  def(parallel, "reduce_gradients", &DataParallel::reduce_gradients);

  def(module, "shard_state", &distributed::shard_state);
  def(module, "gather_state_dict", &distributed::gather_state_dict);
}

}  // namespace tenslet::python
