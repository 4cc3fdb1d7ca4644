#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <fstream>

#include <tenslet/hub.hpp>

namespace tenslet::hub {
namespace {

namespace fs = std::filesystem;

/// The first of these variables that is set and not empty.
std::optional<std::string> variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return {};
}

bool is_on(std::initializer_list<const char*> names) {
  std::string value = variable(names).value_or("");
  std::ranges::transform(value, value.begin(), [](unsigned char c) { return std::toupper(c); });
  return value == "1" || value == "ON" || value == "YES" || value == "TRUE";
}

std::int64_t seconds(const char* name, std::int64_t fallback) {
  const std::int64_t value = std::strtoll(variable({name}).value_or("").c_str(), nullptr, 10);
  return value > 0 ? value : fallback;
}

fs::path home_folder() {
  if (const auto home = variable({"HOME"})) return *home;
  const passwd* user = ::getpwuid(::getuid());
  return user != nullptr ? user->pw_dir : ".";
}

/// Variables set outside a shell, as in a Dockerfile, often start with a literal "~".
fs::path path_or(std::initializer_list<const char*> names, const fs::path& fallback) {
  const std::optional<std::string> value = variable(names);
  if (!value) return fallback;
  if (*value == "~" || value->starts_with("~/")) return home_folder().string() + value->substr(1);
  return *value;
}

std::string read_token(const fs::path& hub_home) {
  std::string token;
  if (const auto given = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})) {
    token = *given;
  } else {
    std::ifstream(path_or({"HF_TOKEN_PATH"}, hub_home / "token")) >> token;
  }
  if (token.starts_with("\xEF\xBB\xBF")) token.erase(0, 3);
  std::erase_if(token, [](unsigned char c) { return std::isspace(c) != 0; });
  return token;
}

}  // namespace

Options Options::from_environment() {
  const fs::path caches = path_or({"XDG_CACHE_HOME"}, home_folder() / ".cache");
  const fs::path hub_home = path_or({"HF_HOME"}, caches / "huggingface");

  Options options;
  options.cache = path_or({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hub_home / "hub");
  options.endpoint = variable({"HF_ENDPOINT"}).value_or(options.endpoint);
  options.offline = is_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
  if (!is_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) options.token = read_token(hub_home);
  options.metadata_timeout = seconds("HF_HUB_ETAG_TIMEOUT", options.metadata_timeout);
  options.download_timeout = seconds("HF_HUB_DOWNLOAD_TIMEOUT", options.download_timeout);
  options.ca_file =
      variable({"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"}).value_or("");
  options.ca_folder = variable({"SSL_CERT_DIR"}).value_or("");
  options.show_progress = !is_on({"HF_HUB_DISABLE_PROGRESS_BARS"});
  return options;
}

}  // namespace tenslet::hub
