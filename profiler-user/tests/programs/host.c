// A program with Python inside, which calls back into it.
#include <Python.h>

__attribute__((noipa)) static PyObject *host_dispatch(PyObject *self, PyObject *handler) {
    PyObject *result = PyObject_CallNoArgs(handler);
    Py_XDECREF(result);
    return result ? Py_NewRef(Py_None) : NULL;
}

int main(void) {
    static PyMethodDef dispatch = {"dispatch", host_dispatch, METH_O, NULL};
    Py_Initialize();
    PyObject_SetAttrString(PyImport_AddModule("__main__"), "dispatch", PyCFunction_New(&dispatch, NULL));
    return PyRun_SimpleString("import sys; sys.path.append('.'); import orders; dispatch(orders.Cart().total)");
}
