// echo ADDRESS [CURVE_SECRET_KEY]
// ZeroMQ's floor: takes adaptd's frames, does no work, and sends back those that want a reply.
#include <stdio.h>
#include <zmq.h>

enum { FLAGS_AT = 7, WANTS_REPLY = 1 };

int main(int count, char **arguments) {
    void *socket = zmq_socket(zmq_ctx_new(), ZMQ_ROUTER);
    int yes = 1;
    char address[256];
    size_t length = sizeof address;
    if ((count > 2 && (zmq_setsockopt(socket, ZMQ_CURVE_SERVER, &yes, sizeof yes) ||
                       zmq_setsockopt(socket, ZMQ_CURVE_SECRETKEY, arguments[2], 41))) ||
        zmq_bind(socket, arguments[1]) || zmq_getsockopt(socket, ZMQ_LAST_ENDPOINT, address, &length)) {
        perror("echo");
        return 1;
    }
    puts(address);
    fflush(stdout);

    zmq_msg_t sender, frame;
    zmq_msg_init(&sender);
    zmq_msg_init(&frame);
    for (;;) {
        if (zmq_msg_recv(&sender, socket, 0) < 0 || zmq_msg_recv(&frame, socket, 0) <= FLAGS_AT) continue;
        if (((char *)zmq_msg_data(&frame))[FLAGS_AT] & WANTS_REPLY) {
            zmq_msg_send(&sender, socket, ZMQ_SNDMORE);
            zmq_msg_send(&frame, socket, 0);
        }
    }
}
