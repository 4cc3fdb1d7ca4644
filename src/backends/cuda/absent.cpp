// Stands for the back end in a build without it.
#include <tenslet/error.hpp>

#include "backends/cuda/discover.hpp"
#include "runtime/bundles.hpp"

namespace tenslet {
namespace {

constexpr const char* absence =
    "Tenslet was built without CUDA: it needs TENSLET_CUDA=ON and the headers of CUDA 12.3 or "
    "later";

}  // namespace

runtime::Discovery cuda::discover() { return {.reason = absence}; }

void runtime::use_bundle(const std::filesystem::path& /*path*/) { throw UnsupportedError(absence); }

std::map<std::string, std::string> runtime::recording_variables(
    const std::filesystem::path& /*folder*/, const std::vector<std::string>& /*architectures*/) {
  throw UnsupportedError(absence);
}

runtime::EncodedBundle runtime::build_bundle(const std::filesystem::path& /*folder*/,
                                             const std::function<void()>& /*poll*/) {
  throw UnsupportedError(absence);
}

}  // namespace tenslet
