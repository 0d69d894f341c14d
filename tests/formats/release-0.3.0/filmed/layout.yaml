{"names":["pelvis","neck","head","left_shoulder","left_elbow","left_wrist","right_shoulder","right_elbow","right_wrist"],"parents":[-1,0,1,1,3,4,1,6,7]}
