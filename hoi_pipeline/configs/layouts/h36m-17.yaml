# Human3.6M, as MMPose's 3D models write it.
names: [root, right_hip, right_knee, right_foot, left_hip, left_knee, left_foot, spine, thorax, neck_base, head,
        left_shoulder, left_elbow, left_wrist, right_shoulder, right_elbow, right_wrist]
parents: [-1, 0, 1, 2, 0, 4, 5, 0, 7, 8, 9, 8, 11, 12, 8, 14, 15]
up: z
