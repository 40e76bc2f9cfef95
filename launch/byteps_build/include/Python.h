// All that BytePS uses of Python's stable ABI, so that building it needs no python3-dev.
#pragma once

extern "C" {
typedef struct _object PyObject;
PyObject* Py_BuildValue(const char* format, ...);
}
