#include <stdio.h>

int main(void)
{
    long sum = 0, threads = 0;
#pragma omp parallel num_threads(4) reduction(+ : sum, threads)
    {
        threads++;
#pragma omp for
        for (long number = 1; number <= 1000; number++)
            sum += number;
    }
    printf("%ld %ld\n", threads, sum);
}
