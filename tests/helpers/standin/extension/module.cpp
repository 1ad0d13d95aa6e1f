#include <Python.h>
#include <c10/core/DeviceType.h>

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C"};

// The function gives a std::string, so it is found only if both have one C++ ABI.
PyMODINIT_FUNC PyInit__C() {
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddStringConstant(module, "device", c10::DeviceTypeName(c10::DeviceType::CUDA).c_str());
  return module;
}
