// The library's errors, raised as the classes in tenslet/errors.py.
#include <exception>

#include "binding.hpp"

namespace tenslet::python {
namespace {

void set_error(const char* error, std::string_view message) {
  const nb::object type = nb::module_::import_("tenslet.errors").attr(error);
  // A message may quote a file's name or bytes, which need not be UTF-8.
  const nb::object text =
      nb::steal(PyUnicode_DecodeUTF8(message.data(), std::ssize(message), "backslashreplace"));
  PyErr_SetObject(type.ptr(), text.ptr());
}

void translate(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const IndexingError& error) {
    set_error("IndexingError", error.what());
  } catch (const ArgumentError& error) {
    set_error("ArgumentError", error.what());
  } catch (const UnsupportedError& error) {
    set_error("UnsupportedError", error.what());
  } catch (const OutOfMemoryError& error) {
    set_error("OutOfMemoryError", error.what());
  } catch (const DeviceError& error) {
    set_error("DeviceError", error.what());
  } catch (const FileError& error) {
    set_error("FileError", error.what());
  } catch (const Error& error) {
    set_error("Error", error.what());
  }
}

}  // namespace

void raise(const char* error, const std::string& message) {
  set_error(error, message);
  throw nb::python_error();
}

void bind_errors() { nb::register_exception_translator(translate); }

}  // namespace tenslet::python
