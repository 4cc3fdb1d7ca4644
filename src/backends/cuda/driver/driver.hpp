// The CUDA driver, as a table of the functions that Tenslet calls.
#pragma once

#include <cuda.h>

#include <optional>
#include <string>

#include "runtime/library.hpp"

namespace tenslet::cuda {

using runtime::Library;

/// As CUDA counts, 12020 for 12.2, which is what the long-term driver 535 supports.
inline constexpr int oldest_version = 12020;

/// "12.3" for 12030.
std::string version_name(int version);

class Driver {
  /// One function of the driver. It is bound by its exact symbol, since the one that a name in
  /// cuda.h stands for depends on the header's version, and may be newer than the driver.
  template <class Function>
  class Entry;

  template <class... Arguments>
  class Entry<CUresult(Arguments...)> {
   public:
    Entry(const Driver* driver, const char* symbol)
        : driver_(driver),
          symbol_(symbol),
          function_(driver->library_.find<CUresult(Arguments...)>(symbol)) {}

    /// Throws OutOfMemoryError or DeviceError if the call fails.
    void operator()(Arguments... arguments) const {
      driver_->check(function_(arguments...), symbol_);
    }
    CUresult attempt(Arguments... arguments) const noexcept { return function_(arguments...); }

   private:
    const Driver* driver_;
    const char* symbol_;
    CUresult (*function_)(Arguments...);
  };

  Library library_;
  int version_;

 public:
  /// Loads and starts the driver. Throws DeviceError, saying what is missing.
  explicit Driver(const std::string& library);
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;

  /// The newest CUDA that it supports.
  int version() const { return version_; }

  /// Throws OutOfMemoryError or DeviceError, naming `subject`, unless `result` is success.
  void check(CUresult result, const char* subject) const {
    if (result != CUDA_SUCCESS) [[unlikely]] {
      raise(result, subject);
    }
  }

  Entry<decltype(cuDeviceGetCount)> count_devices{this, "cuDeviceGetCount"};
  Entry<decltype(cuDeviceGet)> get_device{this, "cuDeviceGet"};
  Entry<decltype(cuDeviceGetName)> get_device_name{this, "cuDeviceGetName"};
  Entry<decltype(cuDeviceGetAttribute)> get_device_attribute{this, "cuDeviceGetAttribute"};
  Entry<decltype(cuDeviceTotalMem)> get_device_memory{this, "cuDeviceTotalMem_v2"};

  Entry<decltype(cuDevicePrimaryCtxRetain)> retain_context{this, "cuDevicePrimaryCtxRetain"};
  Entry<decltype(cuDevicePrimaryCtxRelease)> release_context{this, "cuDevicePrimaryCtxRelease_v2"};
  Entry<decltype(cuCtxGetCurrent)> get_context{this, "cuCtxGetCurrent"};
  Entry<decltype(cuCtxPushCurrent)> push_context{this, "cuCtxPushCurrent_v2"};
  Entry<decltype(cuCtxPopCurrent)> pop_context{this, "cuCtxPopCurrent_v2"};
  Entry<CUresult()> synchronize_context{this, "cuCtxSynchronize"};
  /// Drivers have it from CUDA 12.5 on.
  using RecordContext = Entry<CUresult(CUcontext, CUevent)>;
  std::optional<RecordContext> record_context =
      version_ >= 12050 ? std::optional(RecordContext(this, "cuCtxRecordEvent")) : std::nullopt;

  Entry<decltype(cuMemAlloc)> allocate{this, "cuMemAlloc_v2"};
  Entry<decltype(cuMemFree)> free{this, "cuMemFree_v2"};
  Entry<decltype(cuMemHostAlloc)> allocate_pinned{this, "cuMemHostAlloc"};
  Entry<decltype(cuMemFreeHost)> free_pinned{this, "cuMemFreeHost"};
  Entry<decltype(cuMemHostGetDevicePointer)> map_pinned{this, "cuMemHostGetDevicePointer_v2"};
  Entry<decltype(cuMemcpyHtoDAsync)> copy_to_device{this, "cuMemcpyHtoDAsync_v2"};
  Entry<decltype(cuMemcpyDtoHAsync)> copy_to_host{this, "cuMemcpyDtoHAsync_v2"};

  Entry<decltype(cuStreamCreate)> create_stream{this, "cuStreamCreate"};
  Entry<decltype(cuStreamDestroy)> destroy_stream{this, "cuStreamDestroy_v2"};
  Entry<decltype(cuStreamSynchronize)> synchronize_stream{this, "cuStreamSynchronize"};
  Entry<decltype(cuStreamWaitEvent)> wait_for_event{this, "cuStreamWaitEvent"};
  Entry<decltype(cuStreamBeginCapture)> begin_capture{this, "cuStreamBeginCapture_v2"};
  Entry<decltype(cuStreamEndCapture)> end_capture{this, "cuStreamEndCapture"};

  Entry<decltype(cuEventCreate)> create_event{this, "cuEventCreate"};
  Entry<decltype(cuEventDestroy)> destroy_event{this, "cuEventDestroy_v2"};
  Entry<decltype(cuEventRecord)> record_event{this, "cuEventRecord"};
  Entry<decltype(cuEventQuery)> query_event{this, "cuEventQuery"};
  Entry<decltype(cuEventSynchronize)> synchronize_event{this, "cuEventSynchronize"};
  Entry<decltype(cuEventElapsedTime)> time_events{this, "cuEventElapsedTime"};

  Entry<decltype(cuModuleLoadData)> load_module{this, "cuModuleLoadData"};
  Entry<decltype(cuModuleUnload)> unload_module{this, "cuModuleUnload"};
  Entry<decltype(cuModuleGetFunction)> get_function{this, "cuModuleGetFunction"};
  Entry<decltype(cuFuncGetAttribute)> get_function_attribute{this, "cuFuncGetAttribute"};
  Entry<decltype(cuFuncSetAttribute)> set_function_attribute{this, "cuFuncSetAttribute"};
  Entry<decltype(cuTensorMapEncodeTiled)> encode_tensor_map{this, "cuTensorMapEncodeTiled"};
  Entry<decltype(cuTensorMapEncodeIm2col)> encode_patch_map{this, "cuTensorMapEncodeIm2col"};
  Entry<decltype(cuLaunchKernelEx)> launch_kernel{this, "cuLaunchKernelEx"};

  Entry<decltype(cuGraphCreate)> create_graph{this, "cuGraphCreate"};
  Entry<decltype(cuGraphDestroy)> destroy_graph{this, "cuGraphDestroy"};
  Entry<decltype(cuGraphAddKernelNode)> add_node{this, "cuGraphAddKernelNode_v2"};
  Entry<decltype(cuGraphKernelNodeSetAttribute)> set_node_attribute{
      this, "cuGraphKernelNodeSetAttribute"};
  /// For programmatic edges. Drivers have it from CUDA 12.3 on.
  using AddEdges = Entry<decltype(cuGraphAddDependencies_v2)>;
  std::optional<AddEdges> add_edges =
      version_ >= 12030 ? std::optional(AddEdges(this, "cuGraphAddDependencies_v2")) : std::nullopt;
  Entry<decltype(cuGraphInstantiateWithFlags)> instantiate{this, "cuGraphInstantiateWithFlags"};
  Entry<decltype(cuGraphExecDestroy)> destroy_executable{this, "cuGraphExecDestroy"};
  Entry<decltype(cuGraphExecKernelNodeSetParams)> patch_node{this,
                                                             "cuGraphExecKernelNodeSetParams_v2"};
  Entry<decltype(cuGraphAddEmptyNode)> add_empty_node{this, "cuGraphAddEmptyNode"};
  Entry<decltype(cuGraphAddChildGraphNode)> add_child_node{this, "cuGraphAddChildGraphNode"};
  Entry<decltype(cuGraphExecChildGraphNodeSetParams)> patch_child_node{
      this, "cuGraphExecChildGraphNodeSetParams"};
  Entry<decltype(cuGraphLaunch)> launch_graph{this, "cuGraphLaunch"};

 private:
  [[noreturn]] void raise(CUresult result, const char* subject) const;
};

}  // namespace tenslet::cuda
