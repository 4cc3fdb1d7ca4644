// Making a bundle. A job leaves each kernel's source in FOLDER/IDENTITY/ARCHITECTURE/SHA256.cu,
// where any number of its processes may write at once. They are compiled when it has ended.
#pragma once

#include <filesystem>
#include <functional>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "backends/cuda/bundle/format.hpp"
#include "backends/cuda/configuration.hpp"
#include "backends/cuda/plan/plan.hpp"

namespace tenslet::cuda {

/// Any number of threads may use it.
class Recorder {
 public:
  /// For the reference cards of those architectures, and the job's own card if it is of one.
  Recorder(const std::string& folder, const std::vector<int>& architectures, const Target& own);

  /// Throws FileError.
  void add(const ir::Problem& problem);

 private:
  void add(const Plan& plan, int architecture);

  std::filesystem::path folder_;
  std::vector<Target> cards_;
  std::mutex mutex_;
  std::set<BundleContents::Key> written_;
};

/// Throws FileError if the folder holds nothing, or the work of another library.
BundleContents compile_recording(const std::filesystem::path& folder,
                                 const Configuration& configuration,
                                 const std::function<void()>& poll = {});

}  // namespace tenslet::cuda
