#include <demo/runtime.h>

#include <algorithm>
#include <deque>
#include <mutex>
#include <string>

namespace {

class Registry final : public demo::PluginRegistry {
public:
    bool add(const char* name, const demo::Operator& op) noexcept override {
        const std::lock_guard lock(mutex_);
        if (find(name)) return false;
        entries_.push_back({name, &op});
        return true;
    }

    const demo::Operator* find(const char* name) const noexcept override {
        const std::lock_guard lock(mutex_);
        for (const auto& entry : entries_) {
            if (entry.name == name) return entry.op;
        }
        return nullptr;
    }

    const char* name(std::size_t index) const noexcept override {
        const std::lock_guard lock(mutex_);
        return index < entries_.size() ? entries_[index].name.c_str() : nullptr;
    }

private:
    struct Entry {
        std::string name;
        const demo::Operator* op;
    };
    mutable std::recursive_mutex mutex_;
    std::deque<Entry> entries_;
};

struct Relu final : demo::Operator {
    const char* run(const demo::Node& node, demo::Tensor& tensor,
                    demo::Device& used) const noexcept override {
        if (node.device() != demo::Device::cpu) return "it runs only on the CPU";
        std::for_each(tensor.values, tensor.values + tensor.size,
                      [](float& value) { value = std::max(value, 0.0f); });
        used = demo::Device::cpu;
        return nullptr;
    }
};

const demo::Registrar<Relu> relu("Relu");

}  // namespace

demo::PluginRegistry* getPluginRegistry() noexcept {
    // Never destroyed: at exit, the libraries that registered in it may be gone already.
    static auto* const registry = new Registry;
    return registry;
}
