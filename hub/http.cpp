#include "http.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <ctime>
#include <exception>
#include <filesystem>

#include "fail.hpp"

namespace tenslet::hub {
namespace {

using models::fail;

CURL* new_handle() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* handle = started == CURLE_OK ? curl_easy_init() : nullptr;
  if (handle == nullptr) fail<HubError>("libcurl could not start");
  return handle;
}

/// The system's file of trusted certificates, for a libcurl that knows of none: a wheel's runs on
/// other distributions than the one that built it. Null leaves libcurl to its own.
const char* system_certificates() {
  const curl_version_info_data* built = curl_version_info(CURLVERSION_NOW);
  if (built->cainfo != nullptr || built->capath != nullptr) return nullptr;
  constexpr std::array places{
      "/etc/ssl/certs/ca-certificates.crt",                 // Debian, Ubuntu, Arch and Gentoo
      "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  // Fedora and Red Hat
      "/etc/ssl/ca-bundle.pem",                             // SUSE
      "/etc/ssl/cert.pem"};
  for (const char* place : places) {
    if (std::error_code ignored; std::filesystem::is_regular_file(place, ignored)) return place;
  }
  return nullptr;
}

/// libcurl counts milliseconds in an int.
long as_timeout(std::int64_t seconds) { return std::clamp<long>(seconds, 1, 1'000'000); }

std::string_view trim(std::string_view text) {
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(" \t\r\n") + 1 - first);
}

/// What libcurl's callbacks share. An exception must not cross its C frames, so one waits here.
struct Transfer {
  CURL* handle;
  const HttpClient::Sink& sink;
  Response response;
  std::exception_ptr error;
  std::size_t other_bytes = 0;

  /// A file has a stated size. Nothing else would end a reply's headers, or an error's page.
  void count_other(std::string_view bytes) {
    constexpr std::size_t limit = 1'000'000;
    other_bytes += bytes.size();
    if (other_bytes > limit) fail<HubError>("a reply has over {} bytes beside any file", limit);
  }

  void take_header(std::string_view line) {
    count_other(line);
    // A proxy's reply, or a provisional one, may have come first.
    if (line.starts_with("HTTP/")) response.headers.clear();
    const std::size_t colon = line.find(':');
    if (colon == std::string_view::npos) return;
    std::string name(line.substr(0, colon));
    std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
    response.headers[name] = trim(line.substr(colon + 1));
  }

  void take_body(std::string_view bytes) {
    curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &response.status);
    if (!sink || (response.status != 200 && response.status != 206)) return count_other(bytes);
    sink(response, bytes);
  }

  template <void (Transfer::*take)(std::string_view)>
  static std::size_t callback(char* bytes, std::size_t, std::size_t count, void* context) {
    auto& transfer = *static_cast<Transfer*>(context);
    try {
      (transfer.*take)({bytes, count});
      return count;
    } catch (...) {
      transfer.error = std::current_exception();
      return 0;
    }
  }
};

}  // namespace

std::string Response::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::optional<std::int64_t> Response::size_header(const std::string& name) const {
  const std::string text = header(name);
  std::int64_t size = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, size).ptr != end || size < 0) return {};
  return size;
}

std::chrono::seconds Response::retry_after() const {
  std::int64_t seconds = 0;
  if (const auto count = size_header("retry-after")) {
    seconds = *count;
  } else if (const std::time_t date = curl_getdate(header("retry-after").c_str(), nullptr);
             date > 0) {
    seconds = date - std::time(nullptr);
  } else if (const std::string limit = header("ratelimit"); status == 429) {
    // "resolvers";r=0;t=55 means that there are no requests left for 55 seconds.
    const std::size_t at = limit.find(";t=");
    if (at != limit.npos) std::from_chars(&limit[at + 3], limit.data() + limit.size(), seconds);
  }
  return std::chrono::seconds(std::clamp<std::int64_t>(seconds, 0, INT32_MAX));
}

std::string escape(std::string_view text, bool keep_slashes) {
  const std::string_view kept = keep_slashes ? "-._~/" : "-._~";
  std::string escaped;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool plain = (byte < 0x80 && std::isalnum(byte) != 0) || kept.find(c) != kept.npos;
    escaped += plain ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return escaped;
}

std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
    return std::string(text != nullptr ? text : "");
  };
  const bool valid = curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) == CURLUE_OK;
  const std::string scheme = valid ? part(CURLUPART_SCHEME) : "";
  if (scheme != "http" && scheme != "https") {
    fail<HubError>("'{}' is not an http or https address", url.substr(0, url.find('?')));
  }
  return fmt::format("{}://{}:{}", scheme, part(CURLUPART_HOST), part(CURLUPART_PORT));
}

HttpClient::HttpClient(const Options& options)
    : options_(options),
      endpoint_origin_(origin_of(options.endpoint)),
      handle_(new_handle(), curl_easy_cleanup) {
  if (std::ranges::any_of(options.token, [](unsigned char c) { return c <= ' ' || c > '~'; })) {
    fail<HubError>("the token holds a character that no token has");
  }
}

bool HttpClient::sends_token(const std::string& url) const {
  return !options_.token.empty() && !token_was_refused_ && origin_of(url) == endpoint_origin_;
}

bool HttpClient::refuses_token(const std::string& url, const Response& response) {
  if (response.status != 401 || !sends_token(url)) return false;
  token_was_refused_ = true;
  return true;
}

void HttpClient::prepare(const std::string& url) {
  const std::string origin = origin_of(url);
  if (endpoint_origin_.starts_with("https:") && !origin.starts_with("https:")) {
    fail<HubError>("the hub redirected to {}, which is not encrypted", origin);
  }
  CURL* handle = handle_.get();
  curl_easy_reset(handle);
  curl_easy_setopt(handle, CURLOPT_URL, url.c_str());
  curl_easy_setopt(handle, CURLOPT_USERAGENT, "tenslet/" TENSLET_VERSION);
  curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
  if (sends_token(url)) {
    curl_easy_setopt(handle, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(handle, CURLOPT_XOAUTH2_BEARER, options_.token.c_str());
  }
  const char* ca_file = options_.ca_file.empty() ? system_certificates() : options_.ca_file.c_str();
  if (ca_file != nullptr) curl_easy_setopt(handle, CURLOPT_CAINFO, ca_file);
  if (!options_.ca_folder.empty()) {
    curl_easy_setopt(handle, CURLOPT_CAPATH, options_.ca_folder.c_str());
  }
  // libcurl reads every proxy variable that Python does, except this one.
  const char* proxy = std::getenv("HTTP_PROXY");
  if (proxy != nullptr && origin.starts_with("http:") && std::getenv("http_proxy") == nullptr) {
    curl_easy_setopt(handle, CURLOPT_PROXY, proxy);
  }
}

Response HttpClient::perform(const std::string& url, const Sink& sink) {
  CURL* handle = handle_.get();
  Transfer transfer{handle, sink};
  std::array<char, CURL_ERROR_SIZE> reason{};
  curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, reason.data());
  curl_easy_setopt(handle, CURLOPT_HEADERFUNCTION, &Transfer::callback<&Transfer::take_header>);
  curl_easy_setopt(handle, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, &Transfer::callback<&Transfer::take_body>);
  curl_easy_setopt(handle, CURLOPT_WRITEDATA, &transfer);
  const CURLcode code = curl_easy_perform(handle);
  curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, nullptr);

  if (transfer.error) std::rethrow_exception(transfer.error);
  if (code != CURLE_OK) {
    fail<TransientError>("the connection to {} failed: {}", origin_of(url),
                         reason[0] != '\0' ? reason.data() : curl_easy_strerror(code));
  }
  const char* redirect = nullptr;
  curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &transfer.response.status);
  curl_easy_getinfo(handle, CURLINFO_REDIRECT_URL, &redirect);
  if (redirect != nullptr) transfer.response.redirect = redirect;
  return std::move(transfer.response);
}

Response HttpClient::head(const std::string& url) {
  prepare(url);
  curl_easy_setopt(handle_.get(), CURLOPT_NOBODY, 1L);
  curl_easy_setopt(handle_.get(), CURLOPT_TIMEOUT, as_timeout(options_.metadata_timeout));
  const Response response = perform(url, {});
  return refuses_token(url, response) ? head(url) : response;
}

Response HttpClient::get(const std::string& url, std::int64_t offset, const Sink& sink) {
  prepare(url);
  CURL* handle = handle_.get();
  curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, as_timeout(options_.download_timeout));
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, as_timeout(options_.download_timeout));
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
  if (offset > 0) curl_easy_setopt(handle, CURLOPT_RANGE, fmt::format("{}-", offset).c_str());
  const Response response = perform(url, sink);
  return refuses_token(url, response) ? get(url, offset, sink) : response;
}

}  // namespace tenslet::hub
