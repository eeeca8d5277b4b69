// The runtime's interface. No exception and no type of the standard library or of protobuf
// crosses it, so a plugin or a program may be built with another compiler.
#pragma once

#include <wheelfix/linkkit.h>

#include <cstddef>
#include <cstdint>

#ifdef demo_runtime_EXPORTS
#define DEMO_API WHEELFIX_EXPORT
#else
#define DEMO_API WHEELFIX_IMPORT
#endif

namespace demo {

enum class Device : std::int32_t { cpu, cuda };

// Operators work in place. `size` is the product of the `rank` numbers in `shape`.
struct Tensor {
    float* values;
    std::size_t size;
    const std::size_t* shape;
    std::size_t rank;
};

// One step of a graph, as its operator sees it.
class Node {
public:
    virtual Device device() const noexcept = 0;
    // The values of an attribute. `count` is 0 where the node has none of that name.
    virtual const float* attribute(const char* name, std::size_t& count) const noexcept = 0;

protected:
    ~Node() = default;
};

class Operator {
public:
    // Returns null and sets `used` to the device that did the work, or returns why it could not.
    virtual const char* run(const Node& node, Tensor& tensor, Device& used) const noexcept = 0;

protected:
    ~Operator() = default;
};

class PluginRegistry {
public:
    // False if the name is taken. The operator must live as long as the process.
    virtual bool add(const char* name, const Operator& op) noexcept = 0;
    virtual const Operator* find(const char* name) const noexcept = 0;
    // The names in the order of registration; null past the last one.
    virtual const char* name(std::size_t index) const noexcept = 0;

protected:
    ~PluginRegistry() = default;
};

enum class Encoding : std::int32_t { text, binary };

// Called after each node.
using Observer = void (*)(void* context, Device used);

}  // namespace demo

extern "C" {

DEMO_API demo::PluginRegistry* getPluginRegistry() noexcept;

// Runs a demo.proto.Graph. Returns null, or an error that is valid until the thread's next call.
DEMO_API const char* runGraph(const char* graph, std::size_t size, demo::Encoding encoding,
                              demo::Tensor& tensor, demo::Observer observer = nullptr,
                              void* context = nullptr) noexcept;
}

namespace demo {

// A static object of this type registers an operator when its library is loaded. The plugin
// instantiates the template, so it must not be marked DEMO_API.
template <typename Op>
struct WHEELFIX_TEMPLATE Registrar {
    explicit Registrar(const char* name) {
        static const Op op{};
        getPluginRegistry()->add(name, op);
    }
};

}  // namespace demo
