// Models from the Hugging Face hub, through the cache that huggingface_hub uses.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include <tenslet/error.hpp>
#include <tenslet/models/checkpoint.hpp>

namespace tenslet::hub {

/// The hub could not be reached, or did not give what was asked for.
class TENSLET_API HubError : public FileError {
 public:
  using FileError::FileError;
};

struct Progress {
  std::string file;
  std::int64_t bytes = 0;
  /// Zero for as long as the hub has not said.
  std::int64_t total_bytes = 0;
};

struct TENSLET_API Options {
  std::filesystem::path cache;
  std::string endpoint = "https://huggingface.co";
  /// A branch, a tag or a commit.
  std::string revision = "main";
  /// Sent to the endpoint, and to no other server. If it is refused, a public model does without.
  std::string token;
  /// Uses the cache alone.
  bool offline = false;
  /// The seconds to wait for news of a file, and the seconds that a download may stall.
  std::int64_t metadata_timeout = 10;
  std::int64_t download_timeout = 10;
  /// The most seconds to spend waiting for a busy or failing hub before anything more arrives.
  std::int64_t retry_timeout = 60;
  /// Where trusted certificates are, if not in the system's usual place.
  std::string ca_file;
  std::string ca_folder;
  /// False if the user has asked, by HF_HUB_DISABLE_PROGRESS_BARS, for `on_progress` to stay unset.
  bool show_progress = true;
  /// Called as a file downloads, first with no bytes and last with all. To cancel, throw from it.
  std::function<void(const Progress&)> on_progress;
  /// Called with the reason four times a second, while waiting to ask the hub again. To cancel,
  /// throw from it.
  std::function<void(const std::string&)> on_wait;
  /// Called with the reason, when the hub has failed and a cached copy has been loaded instead.
  std::function<void(const std::string&)> on_fallback;

  /// Follows huggingface_hub: HF_HUB_CACHE, HF_HOME, XDG_CACHE_HOME, HF_ENDPOINT, HF_HUB_OFFLINE,
  /// HF_TOKEN, HF_TOKEN_PATH, HF_HUB_DISABLE_IMPLICIT_TOKEN, HF_HUB_ETAG_TIMEOUT,
  /// HF_HUB_DOWNLOAD_TIMEOUT, REQUESTS_CA_BUNDLE, CURL_CA_BUNDLE, SSL_CERT_FILE and SSL_CERT_DIR.
  /// The proxy variables always apply.
  static Options from_environment();
};

/// Calls `read` on a local folder or GGUF file, or if there is none of that name, on the hub's
/// model "owner/name" or its "owner/name/FILE.gguf". Files are downloaded as `read` asks for them,
/// all from one commit. If the hub fails, `read` is called again on the last copy that was cached,
/// and if that will not do, after waiting for the hub. It must not keep the checkpoint for later
/// use. Throws HubError, FileError and what `read` throws.
TENSLET_API void with_checkpoint(const std::string& folder_or_id, const Options& options,
                                 const std::function<void(const models::Checkpoint&)>& read);

/// A model that is constructed from a checkpoint and `arguments`:
///
///     auto embedder =
///     hub::load<models::SentenceEmbedder>("sentence-transformers/all-MiniLM-L6-v2");
template <class Model, class... Arguments>
Model load(const std::string& folder_or_id, const Options& options = Options::from_environment(),
           const Arguments&... arguments) {
  std::optional<Model> model;
  with_checkpoint(folder_or_id, options, [&](const models::Checkpoint& checkpoint) {
    model.emplace(checkpoint, arguments...);
  });
  return std::move(model).value();
}

}  // namespace tenslet::hub
