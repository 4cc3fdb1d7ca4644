#pragma once

/// Marks a name as part of the shared library's interface. Everything else is hidden.
#define TENSLET_API __attribute__((visibility("default")))
