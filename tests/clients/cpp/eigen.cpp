// Prints what the client would read from Eigen's types.

#include <adaptd/numbers.hpp>
#include <cstdio>
#include <eigen3/Eigen/Core>

void show(adaptd::Numbers numbers) {
    for (std::size_t at = 0; at < numbers.size(); ++at) std::printf("%g ", numbers[at]);
    std::printf(";");
}

int main() {
    Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor> by_row(2, 3);
    by_row << 1, 2, 3, 4, 5, 6;
    const Eigen::MatrixXd by_column = by_row;
    show(Eigen::Vector3f(1, 2, 3));
    show(by_row);
    show(by_row.row(1));
    show(by_column.col(1));
    show(by_column.transpose());
    show(by_row.leftCols(2));
#ifdef MISREAD
    show(by_column);
    show(by_column.row(0));
    show(by_row.col(0));
#endif
}
