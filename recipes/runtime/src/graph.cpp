#include <demo/runtime.h>
#include <google/protobuf/text_format.h>

#include <cstdio>
#include <stdexcept>
#include <string>

#include "src/graph.pb.h"

namespace {

class GraphNode final : public demo::Node {
public:
    explicit GraphNode(const demo::proto::Node& node) : node_(node) {}

    demo::Device device() const noexcept override {
        return node_.device() == demo::proto::Node::CPU ? demo::Device::cpu : demo::Device::cuda;
    }

    const float* attribute(const char* name, std::size_t& count) const noexcept override {
        count = 0;
        for (const auto& attribute : node_.attribute()) {
            if (attribute.name() != name) continue;
            count = attribute.values_size();
            return attribute.values().data();
        }
        return nullptr;
    }

private:
    const demo::proto::Node& node_;
};

demo::proto::Graph parse(const std::string& data, demo::Encoding encoding) {
    demo::proto::Graph graph;
    const bool parsed = encoding == demo::Encoding::text
                            ? google::protobuf::TextFormat::ParseFromString(data, &graph)
                            : graph.ParseFromString(data);
    if (!parsed) throw std::runtime_error("the description is not a demo.proto.Graph");
    return graph;
}

demo::Device run(const demo::proto::Node& node, demo::Tensor& tensor) {
    const demo::Operator* op = getPluginRegistry()->find(node.op().c_str());
    if (!op) throw std::runtime_error(node.op() + " is not registered: load its plugin first");
    demo::Device used{};
    if (const char* error = op->run(GraphNode(node), tensor, used)) {
        throw std::runtime_error(node.op() + " cannot run: " + error);
    }
    return used;
}

}  // namespace

const char* runGraph(const char* data, std::size_t size, demo::Encoding encoding,
                     demo::Tensor& tensor, demo::Observer observer, void* context) noexcept {
    try {
        const demo::proto::Graph graph = parse({data, size}, encoding);
        for (const auto& node : graph.node()) {
            const demo::Device used = run(node, tensor);
            if (observer) observer(context, used);
        }
        return nullptr;
    } catch (const std::exception& error) {
        thread_local char message[512];
        std::snprintf(message, sizeof message, "%s", error.what());
        return message;
    }
}
