// An empty extension module. It is linked to the plugin, so importing it registers the operator.
#include <Python.h>

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_plugin"};

PyMODINIT_FUNC PyInit__plugin() { return PyModuleDef_Init(&definition); }
