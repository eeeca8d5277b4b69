// The extension module. It keeps to the stable ABI, so one wheel serves every Python from 3.10.
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <demo/runtime.h>

namespace {

bool append(PyObject* list, const char* text) {
    PyObject* item = PyUnicode_FromString(text);
    const bool appended = item && PyList_Append(list, item) == 0;
    Py_XDECREF(item);
    return appended;
}

PyObject* operators(PyObject*, PyObject*) {
    PyObject* names = PyList_New(0);
    for (std::size_t index = 0; names; ++index) {
        const char* name = getPluginRegistry()->name(index);
        if (!name) break;
        if (!append(names, name)) Py_CLEAR(names);
    }
    return names;
}

void record(void* devices, demo::Device used) {
    if (PyErr_Occurred()) return;
    append(static_cast<PyObject*>(devices), used == demo::Device::cuda ? "cuda" : "cpu");
}

// run(graph: bytes, is_text: bool, values: bytearray, shape: bytearray) -> the devices used
PyObject* run(PyObject*, PyObject* arguments) {
    const char* graph;
    Py_ssize_t size;
    int is_text;
    PyObject *values, *shape;
    if (!PyArg_ParseTuple(arguments, "y#pYY", &graph, &size, &is_text, &values, &shape)) {
        return nullptr;
    }
    demo::Tensor tensor{reinterpret_cast<float*>(PyByteArray_AsString(values)),
                        PyByteArray_Size(values) / sizeof(float),
                        reinterpret_cast<std::size_t*>(PyByteArray_AsString(shape)),
                        PyByteArray_Size(shape) / sizeof(std::size_t)};
    PyObject* devices = PyList_New(0);
    if (!devices) return nullptr;
    const auto encoding = is_text ? demo::Encoding::text : demo::Encoding::binary;
    if (const char* error = runGraph(graph, size, encoding, tensor, record, devices)) {
        PyErr_Format(PyExc_RuntimeError, "%s", error);
    }
    if (PyErr_Occurred()) Py_CLEAR(devices);
    return devices;
}

PyMethodDef methods[] = {
    {"operators", operators, METH_NOARGS, "The names in the plugin registry."},
    {"run", run, METH_VARARGS, nullptr},
    {},
};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_runtime", nullptr, 0, methods};

}  // namespace

PyMODINIT_FUNC PyInit__runtime() { return PyModuleDef_Init(&definition); }
