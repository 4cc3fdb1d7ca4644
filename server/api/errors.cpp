#include "api/errors.hpp"

#include <new>

#include <tenslet/error.hpp>

namespace tenslet::server {
namespace {

HttpError as_http_error(const std::exception_ptr& thrown, Report& report) {
  try {
    std::rethrow_exception(thrown);
  } catch (const HttpError& error) {
    return error;
  } catch (const ArgumentError& error) {
    return {400, error.what(), "", "invalid_value"};
  } catch (const UnsupportedError& error) {
    return {400, error.what(), "", "unsupported_value"};
  } catch (const OutOfMemoryError& error) {
    report.fault = error.what();
    return {503, "The device is out of memory.", "", "overloaded"};
  } catch (const std::bad_alloc&) {
    report.fault = "out of memory";
    return {503, "The server is out of memory.", "", "overloaded"};
  } catch (const Error& error) {
    // Its message may name the server's files.
    report.fault = error.what();
    report.has_device_failed = dynamic_cast<const DeviceError*>(&error) != nullptr;
  } catch (...) {
    // Its message may quote the request.
    report.fault = "an unexpected exception";
  }
  return {500, "The request failed. The server's log says why.", "", "internal_error"};
}

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

}  // namespace

Json describe_error(const std::exception_ptr& error, Report& report) {
  const HttpError http = as_http_error(error, report);
  report.status = http.status;
  return {{"error",
           {{"message", http.what()},
            {"type", http.status < 500 ? "invalid_request_error" : "server_error"},
            {"param", or_null(http.param)},
            {"code", or_null(http.code)}}}};
}

}  // namespace tenslet::server
