// What a module exports for its one KERNEL_INSTANCE.
#include <utility>

template <class T> constexpr bool IS_POINTER = false;
template <class T> constexpr bool IS_POINTER<T*> = true;

struct Parameter {
    unsigned size, is_pointer;
};

template <class... P>
struct Signature {
    static constexpr Parameter PARAMETERS[] = {{sizeof(P), IS_POINTER<P>}..., {}};

    template <class T>
    static T read(const void* bytes) {
        T value;
        memcpy(&value, bytes, sizeof(T));
        return value;
    }

    template <std::size_t... K>
    static void call(const void* const* parameters, std::index_sequence<K...>) {
        (KERNEL_INSTANCE)(read<P>(parameters[K])...);
    }

    static void call(const void* const* parameters) { call(parameters, std::index_sequence_for<P...>()); }
};

template <class... P>
Signature<P...> signature_of(void (*)(P...));
constexpr auto instance = &KERNEL_INSTANCE;
using Kernel = decltype(signature_of(instance));

extern "C" char __bss_start[], _end[];

struct Entry {
    void (*call)(const void* const*);
    // Ends with one of size 0.
    const Parameter* parameters;
    char *shared, *shared_end;
};

extern "C" __attribute__((visibility("default"))) Entry entry() {
    return {Kernel::call, Kernel::PARAMETERS, __bss_start, _end};
}
